// The self-test passes on a sound driver, and its patterns alone catch one that is not.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <gtest/gtest.h>

#include <cstring>
#include <deque>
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

  bool Run(const std::string &settings = "", const char *device = "cuda:0") {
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
    bool passed = selftest_run(device, entry, json, out);
    fclose(out);
    report = text;
    free(text);
    return passed;
  }

  sim_hook hook = nullptr;
  bool json = false;
  std::string report;
};

TEST_F(Selftest, PassesOnTheSimulatorAndReportsItsRulesAndCosts) {
  EXPECT_TRUE(Run()) << report;
  for (const char *line :
       {"ok      chunk moves under queued work\n", "yes     an event outlives its stream *\n",
        "no      cuStreamGetId is allowed on a capturing stream\n",
        "no      cuMemUnmap waits for queued work\n", "no      part of a chunk can be mapped\n",
        "yes     cuInit fails in a forked child\n", "  cuMemCreate, 64 MiB\n",
        "  weir_alloc + weir_free, borrowed stream\n",
        "skipped all: the driver of cuda:0 loads no code", "\n19 passed, 0 failed\n"}) {
    EXPECT_PRED2(Holds, report, line);
  }
  sim_counters left = sim_count(SIM_ALL_DEVICES);
  EXPECT_EQ(left.abandoned + left.physical_bytes + left.reservations + left.context_references, 0U);
  EXPECT_LT(left.peak_physical_bytes, uint64_t{200} << 20);
}

TEST_F(Selftest, AdaptsToAnotherDriverAndTouchesOneDevice) {
  EXPECT_TRUE(Run("devices:2,vmm:false,free_synchronizes:true,driver_version:12000", "cuda:1"))
      << report;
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

CUresult ContextUnlessCapturing(CUstream stream, CUcontext *out) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  Real<PFN_cuStreamIsCapturing_v10000>("cuStreamIsCapturing", 10000)(stream, &status);
  if (status != CU_STREAM_CAPTURE_STATUS_NONE) return CUDA_ERROR_NOT_PERMITTED;
  return Real<PFN_cuStreamGetCtx_v9020>("cuStreamGetCtx", 9020)(stream, out);
}

TEST_F(Selftest, CatchesTwoAddressesThatDisagreeAndARuleThatDoesNotHold) {
  Replace("cuMemMap", MapWithoutAliasing);
  Replace("cuStreamGetCtx", ContextUnlessCapturing);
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
  EXPECT_FALSE(Run("", "cuda:3"));
  EXPECT_PRED2(Holds, report, "there is no cuda:3");
}

TEST_F(Selftest, RunsItsGeneralChecksOnAnyBackEnd) {
  EXPECT_TRUE(Run("", "host")) << report;
  EXPECT_PRED2(Holds, report, "ok      reuse after record_stream");
  EXPECT_PRED2(Holds, report, "skipped all: the command has none for this device");
}

// ---- Kernels: a host function on the simulator's real memory stands in for the PTX ----

struct Launch {
  uint32_t *memory, *counter;
  uint64_t count;
  uint32_t seed;
};

bool kernels_compute;
std::deque<Launch> launches;  // kept, as a graph runs its own again

void CUDA_CB RunPattern(void *data) {
  const auto *launch = static_cast<Launch *>(data);
  if (!kernels_compute) return;
  // Its first and last words speak for a pattern, as these tests are built without optimisation.
  for (const uint64_t word : {uint64_t{0}, launch->count - 1}) {
    const auto wanted = static_cast<uint32_t>(launch->seed + word);
    if (!launch->counter) {
      launch->memory[word] = wanted;
    } else if (launch->memory[word] != wanted) {
      *launch->counter += launch->count / 2;
    }
  }
}

template <typename Type>
Type Argument(void **arguments, int index) {
  return *static_cast<Type *>(arguments[index]);
}

CUresult LaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads,
                      unsigned, unsigned, unsigned, CUstream stream, void **arguments, void **) {
  if (strcmp(reinterpret_cast<const char *>(function), "spin") == 0) return CUDA_SUCCESS;
  Launch *launch = &launches.emplace_back(
      Launch{Argument<uint32_t *>(arguments, 0), Argument<uint32_t *>(arguments, 7),
             Argument<uint64_t>(arguments, 1), Argument<uint32_t>(arguments, 6)});
  EXPECT_GE(uint64_t{blocks} * threads, launch->count);
  EXPECT_EQ(sim_current_device(), 0);
  return Real<PFN_cuLaunchHostFunc_v10000>("cuLaunchHostFunc", 10000)(stream, RunPattern, launch);
}

void ProvideKernels(bool compute) {
  kernels_compute = compute;
  Replace("cuLaunchKernel", LaunchKernel);
  Replace(
      "cuModuleLoadData", +[](CUmodule *out, const void *ptx) {
        *out = reinterpret_cast<CUmodule>(const_cast<void *>(ptx));
        return CUDA_SUCCESS;
      });
  Replace(
      "cuModuleGetFunction", +[](CUfunction *out, CUmodule ptx, const char *name) {
        *out = reinterpret_cast<CUfunction>(const_cast<char *>(name));
        const bool found =
            Holds(reinterpret_cast<char *>(ptx), std::string(".entry ") + name + "(");
        return found ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
      });
  Replace(
      "cuModuleUnload", +[](CUmodule) { return CUDA_SUCCESS; });
}

TEST_F(Selftest, LaunchesKernelsWhereTheDriverLoadsThem) {
  ProvideKernels(true);
  json = true;
  EXPECT_TRUE(Run()) << report;
  for (const char *name : {"graph replay", "one chunk at two addresses"}) {
    EXPECT_PRED2(
        Holds, report,
        std::string(R"({"section":"kernels","name":")") + name + R"(","outcome":"passed")");
  }
  EXPECT_PRED2(Holds, report, "\"busy_median_us\":");
  EXPECT_PRED2(Holds, report, "\"skipped\":0}");
}

TEST_F(Selftest, FailsIfKernelsDoNothing) {
  ProvideKernels(false);
  EXPECT_FALSE(Run());
  EXPECT_PRED2(Holds, report, "FAILED  reuse on one stream: kernels on cuda:0 do not tell a right");
}

}  // namespace
