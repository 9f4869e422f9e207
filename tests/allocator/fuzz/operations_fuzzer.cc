// Runs the random test's program on several threads, with a fuzzer's bytes for its choices.
#include "tests/allocator/fuzz/hooks.h"
#include "tests/allocator/fuzz/input.h"
#include "tests/allocator/fuzz/scheduler.h"
#include "tests/allocator/random/program.h"

namespace {

// One thread alone has its peaks and sums checked too.
constexpr size_t kThreads[] = {1, 2, 2, 2, 3, 3, 4, kMostThreads};

// An exception would hide the input from libFuzzer.
void AbortOnFailure(const std::function<void()> &body) {
  try {
    body();
  } catch (const std::runtime_error &error) {
    fprintf(stderr, "%s\n", error.what());
    abort();
  }
}

void RunInput(std::string_view input) {
  Choices header(input.substr(0, kHeaderBytes));
  const Style style = {true, kThreads[header.Below(std::size(kThreads))], scheduler::WaitUntil};
  const size_t rarity = size_t{2} << header.Below(4);
  const uint64_t schedule = header.Below(256);
  Totals totals = {};
  Program program(header, style, totals);
  InstallHooks();

  scheduler::Run(style.threads, rarity, [&](size_t thread) {
    AbortOnFailure([&] {
      for (size_t at = kHeaderBytes; at + kOperationBytes <= input.size(); at += kOperationBytes) {
        if (static_cast<uint8_t>(input[at]) % style.threads != thread) continue;
        Choices operation(input.substr(at + 1, kOperationBytes - 1));
        scheduler::Reseed(Choices(schedule + operation.Below(SIZE_MAX)));
        scheduler::MaySwitch("a new operation");
        program.Step(thread, operation);
      }
      program.EndThread(thread, header);
    });
  });
  program.Finish();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  AbortOnFailure([&] { RunInput({reinterpret_cast<const char *>(data), size}); });
  return 0;
}
