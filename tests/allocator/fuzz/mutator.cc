// Mutates whole operations. libFuzzer's own mutations would shift the bytes of all that follow.
#include <algorithm>
#include <string>

#include "tests/allocator/fuzz/input.h"
#include "tests/allocator/random/choices.h"

namespace {

// Longer inputs run more slowly than they find new things.
constexpr size_t kMostBytes = kHeaderBytes + 160 * kOperationBytes;

std::string Noise(Choices &choices, size_t size) {
  std::string bytes(size, 0);
  for (char &byte : bytes) byte = static_cast<char>(choices.Below(256));
  return bytes;
}

// The start of an operation, or the end of the last.
size_t AnyBoundary(Choices &choices, const std::string &input) {
  const size_t operations = (input.size() - kHeaderBytes) / kOperationBytes;
  return kHeaderBytes + choices.Below(operations + 1) * kOperationBytes;
}

void Mutate(Choices &choices, std::string &input) {
  const size_t at = AnyBoundary(choices, input);
  const size_t length = (1 + choices.Below(size_t{1} << choices.Below(6))) * kOperationBytes;
  switch (choices.Below(8)) {
    case 0: input.replace(choices.Below(kHeaderBytes), 1, Noise(choices, 1)); break;
    case 1: input.replace(choices.Below(input.size()), 1, Noise(choices, 1)); break;
    case 2: input.erase(at, length); break;
    case 3: input.replace(at, length, Noise(choices, length)); break;
    case 4:
    case 5: input.insert(at, Noise(choices, length)); break;
    default: {
      // The same operations again, and half of the time on other threads, to race with these.
      std::string copy = input.substr(at, length);
      const size_t shift = choices.Below(2);
      for (size_t i = 0; i < copy.size(); i += kOperationBytes) copy[i] += shift;
      input.insert(choices.Below(2) ? at : AnyBoundary(choices, input), copy);
    }
  }
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  Choices choices(seed);
  std::string input(data, data + size);
  if (size < kHeaderBytes) input = Noise(choices, kHeaderBytes);
  Mutate(choices, input);
  return input.copy(reinterpret_cast<char *>(data), std::min(room, kMostBytes));
}
