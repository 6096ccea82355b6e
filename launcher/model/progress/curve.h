#pragma once

#include <cstddef>
#include <vector>

#include "dslaunch/v1/chronicle.pb.h"

namespace dslaunch {

/// A job's progress over time, in bounded space. Once it is full, each point stands for an equal
/// span of time, and has the mean of its readings. A loss that is not finite stays in its mean.
class Curve {
 public:
  static constexpr std::size_t kMostPoints = 1000;

  /// In order of time.
  void Add(const v1::CurvePoint& point);

  [[nodiscard]] const std::vector<v1::CurvePoint>& Points() const { return points_; }

 private:
  void Append(const v1::CurvePoint& point);

  std::vector<v1::CurvePoint> points_;
  double span_seconds_ = 0;
};

}  // namespace dslaunch
