// The self-test passes on a sound driver, and its patterns alone catch one that is not.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <gtest/gtest.h>

#include <cstring>
#include <string>
#include <vector>

#include "sim/sim.h"
#include "tests/support/holds.h"

extern "C" {
#include "cli/selftest/selftest.h"
}

namespace {

// ---- Planting faults: the simulated driver, with some of its functions replaced ----

struct Replacement {
  std::string name;
  void *function;
};

std::vector<Replacement> replacements;

template <typename Function>
Function Real(const char *name, int version) {
  void *function = nullptr;
  reinterpret_cast<PFN_cuGetProcAddress_v12000>(sim_entry())(name, &function, version, 0, nullptr);
  return reinterpret_cast<Function>(function);
}

CUresult FaultyEntry(const char *name, void **out, int version, cuuint64_t /*flags*/,
                     CUdriverProcAddressQueryResult * /*found*/) {
  *out = Real<void *>(name, version);
  for (const Replacement &replacement : replacements) {
    if (replacement.name == name) *out = replacement.function;
  }
  return CUDA_SUCCESS;
}

template <typename Function>
void Replace(const char *name, Function *function) {
  replacements.push_back({name, reinterpret_cast<void *>(function)});
}

class Selftest : public testing::Test {
 protected:
  void SetUp() override { replacements.clear(); }

  bool Run(const std::string &settings = "", int device = 0) {
    sim_config config = sim_defaults();
    config.real_memory = true;
    EXPECT_TRUE(sim_config_parse(&config, settings.c_str()));
    sim_reset(&config);
    sim_set_hook(hook, nullptr);
    char *text = nullptr;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    sim_function entry =
        replacements.empty() ? sim_entry() : reinterpret_cast<sim_function>(FaultyEntry);
    bool passed = selftest_run(entry, device, out);
    fclose(out);
    report = text;
    free(text);
    return passed;
  }

  int Main(std::vector<const char *> arguments) {
    arguments.insert(arguments.begin(), "selftest");
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    int status = selftest_main(arguments.size(), const_cast<char **>(arguments.data()));
    report = testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr();
    return status;
  }

  sim_hook hook = nullptr;
  std::string report;
};

TEST_F(Selftest, PassesOnTheSimulatorAndReportsItsRulesAndCosts) {
  EXPECT_EQ(Main({"--device", "sim"}), 0) << report;
  for (const char *line :
       {"ok      chunk moves under queued work\n", "yes     an event outlives its stream *\n",
        "no      cuStreamGetId is allowed on a capturing stream\n",
        "no      cuMemUnmap waits for queued work\n", "no      part of a chunk can be mapped\n",
        "yes     cuInit fails in a forked child\n", "  cuMemCreate, 64 MiB\n",
        "  weir_alloc + weir_free, borrowed stream\n", "\n18 passed, 0 failed\n"}) {
    EXPECT_PRED2(Holds, report, line);
  }
  sim_counters left = sim_count(SIM_ALL_DEVICES);
  EXPECT_EQ(left.abandoned + left.physical_bytes + left.reservations + left.context_references, 0U);
  EXPECT_LT(left.peak_physical_bytes, uint64_t{200} << 20);
}

TEST_F(Selftest, AdaptsToAnotherDriverAndTouchesOneDevice) {
  EXPECT_TRUE(Run("devices:2,vmm:false,free_synchronizes:true,driver_version:12000", 1)) << report;
  EXPECT_PRED2(Holds, report, "skipped chunk moves across streams");
  EXPECT_PRED2(Holds, report, "yes     cuMemFree waits for queued work");
  EXPECT_EQ(sim_count(0).context_activations, 0U);
}

TEST_F(Selftest, CatchesWorkThatIsCalledFinishedTooSoon) {
  Replace(
      "cuEventQuery", +[](CUevent) { return CUDA_SUCCESS; });
  Replace(
      "cuStreamQuery", +[](CUstream) { return CUDA_SUCCESS; });
  EXPECT_FALSE(Run("vmm:false"));
  for (std::string check : {"across attached streams", "across borrowed streams",
                            "with plain backing", "after record_stream"}) {
    EXPECT_PRED2(Holds, report,
                 "FAILED  reuse " + check.append(": a freed block that was still being read holds "
                                                 "0x22 at byte 0, not 0x21"));
  }
  EXPECT_PRED2(Holds, report, "FAILED  pinned copies: the copy of a freed pinned block holds 0x72");
  EXPECT_PRED2(Holds, report, "ok      reuse on one stream");
}

TEST_F(Selftest, CatchesStreamWaitsAndGraphLaunchesThatDoNothing) {
  Replace(
      "cuStreamWaitEvent", +[](CUstream, CUevent, unsigned) { return CUDA_SUCCESS; });
  Replace(
      "cuGraphLaunch", +[](CUgraphExec, CUstream) { return CUDA_SUCCESS; });
  EXPECT_FALSE(Run("vmm:false"));
  EXPECT_PRED2(Holds, report, "FAILED  out of memory, with a stream wait: a block freed on a full");
  EXPECT_PRED2(Holds, report, "ok      out of memory, with a host wait");
  EXPECT_PRED2(Holds, report, "FAILED  graph replay: the graph's output holds 0x00");
}

// A chunk that is mapped again gets other memory at its new address.
CUresult MapWithoutAliasing(CUdeviceptr address, size_t size, size_t offset,
                            CUmemGenericAllocationHandle chunk, unsigned long long flags) {
  static CUmemGenericAllocationHandle previous;
  bool again = chunk == previous;
  previous = chunk;
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  if (again) Real<PFN_cuMemCreate_v10020>("cuMemCreate", 10020)(&chunk, size, &properties, 0);
  return Real<PFN_cuMemMap_v10020>("cuMemMap", 10020)(address, size, offset, chunk, flags);
}

TEST_F(Selftest, CatchesTwoAddressesThatDisagreeAndARuleThatDoesNotHold) {
  Replace("cuMemMap", MapWithoutAliasing);
  Replace(
      "cuStreamGetCtx", +[](CUstream, CUcontext *) { return CUDA_ERROR_NOT_PERMITTED; });
  EXPECT_FALSE(Run());
  EXPECT_PRED2(Holds, report,
               "FAILED  one chunk at two addresses: the chunk at its second address");
  EXPECT_PRED2(Holds, report, "WEIR_CONF=moves:never");
  EXPECT_PRED2(Holds, report, "FAILED  cuStreamGetCtx is allowed on a capturing stream");
}

TEST_F(Selftest, EndsWithAReportWhenTheDeviceIsLost) {
  hook = [](const char *entry, void *) {
    if (strcmp(entry, "cuLaunchHostFunc") == 0) sim_set_sticky_error(0, CUDA_ERROR_ILLEGAL_ADDRESS);
  };
  EXPECT_FALSE(Run());
  EXPECT_PRED2(Holds, report,
               "FAILED  reuse on one stream: cuLaunchHostFunc failed with CUDA_ERROR");
  EXPECT_PRED2(Holds, report, "\n0 passed, ");
}

TEST_F(Selftest, SaysWhyItCannotOpenADevice) {
  EXPECT_FALSE(Run("devices:0"));
  EXPECT_PRED2(Holds, report, "CUDA is not available: the driver sees no device");
  EXPECT_FALSE(Run("", 3));
  EXPECT_PRED2(Holds, report, "there is no cuda:3");
}

TEST_F(Selftest, ExplainsItsCommandLine) {
  EXPECT_EQ(Main({"--help"}), 0);
  EXPECT_PRED2(Holds, report, "usage: weir selftest");
  for (const char *argument : {"--device", "--device=host", "--device=cuda:", "--device=cuda:-1",
                               "--device=cuda:1x", "--fast"}) {
    EXPECT_EQ(Main({argument}), 2) << argument;
    EXPECT_PRED2(Holds, report, "weir selftest --help");
  }
}

}  // namespace
