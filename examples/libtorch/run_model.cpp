// Runs a saved model with batched_nms's signature. No Python is involved.
#include <torch/script.h>

#include <iostream>

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "usage: run_model MODEL.pt\n";
    return 2;
  }
  const torch::Tensor boxes = torch::tensor(
      {{0., 0., 10., 10.}, {1., 0., 11., 10.}, {1., 0., 11., 10.}, {50., 0., 60., 10.}});
  const torch::Tensor scores = torch::tensor({0.8, 0.9, 0.7, 0.6});
  const torch::Tensor labels = torch::tensor({0, 0, 1, 0});
  const torch::Tensor keep =
      torch::jit::load(arguments[1]).forward({boxes, scores, labels, 0.5}).toTensor();
  std::cout << "kept:";
  for (int64_t i = 0; i < keep.size(0); ++i) std::cout << ' ' << keep[i].item<int64_t>();
  std::cout << '\n';
}
