#include "worker/engine/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <string>

#include "worker/base/system.h"

namespace dslaunch::worker {

void SaveParameters(const torch::nn::Module& model, const std::filesystem::path& path) {
  static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");
  std::string header = R"({"__metadata__":{"format":"pt","dslaunch_schema":"1"})";
  std::string data;
  for (const auto& parameter : model.named_parameters()) {
    const auto needs_escape = [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; };
    TORCH_CHECK(std::ranges::none_of(parameter.key(), needs_escape), "the parameter name ",
                parameter.key(), " holds a quote, backslash or control character");
    const at::Tensor values = parameter.value().detach().to(at::kCPU, at::kFloat).contiguous();
    header += fmt::format(R"(,"{}":{{"dtype":"F32","shape":[{}],"data_offsets":[{},{}]}})",
                          parameter.key(), fmt::join(values.sizes(), ","), data.size(),
                          data.size() + values.nbytes());
    data.append(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
  }
  header += '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');  // aligns the data

  const std::uint64_t header_size = header.size();
  std::string file(reinterpret_cast<const char*>(&header_size), sizeof header_size);
  WriteAtomically(path, file.append(header).append(data));
}

}  // namespace dslaunch::worker
