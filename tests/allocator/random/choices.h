// Where a program's decisions come from: a seed, or a fuzzer's bytes.
#ifndef WEIR_TESTS_ALLOCATOR_RANDOM_CHOICES_H
#define WEIR_TESTS_ALLOCATOR_RANDOM_CHOICES_H

#include <cstddef>
#include <cstdint>
#include <string_view>

class Choices {
 public:
  explicit Choices(uint64_t seed) : state_(seed) {}

  // Each byte makes one small choice, so that a mutation changes little. They seed the rest.
  explicit Choices(std::string_view bytes) : bytes_(bytes) {
    for (const uint8_t byte : bytes) state_ = Next() + byte;
  }

  size_t Below(size_t bound) {
    if (bound > 256 || bytes_.empty()) return Next() % bound;
    const uint8_t byte = bytes_.front();
    bytes_.remove_prefix(1);
    return byte % bound;
  }

 private:
  // SplitMix64, which costs nothing to seed.
  uint64_t Next() {
    uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
  }

  uint64_t state_ = 0;
  std::string_view bytes_;
};

#endif
