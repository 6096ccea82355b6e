// Mask R-CNN on COCO-format data, after MLPerf's object detection benchmark:
//
//   dslaunch --num_gpus 8 worker_detection --task download_data,train --output-dir out
//
// session.cc runs the tasks, training.cc has the loop, and model/ has the network.

#include "worker/detection/session.h"
#include "worker/distributed/job.h"

int main(int argc, char** argv) {
  using dslaunch::worker::Job;
  return Job::Run(
      [&](Job& job) { dslaunch::worker::detection::RunTasks(job, {argv + 1, argv + argc}); });
}
