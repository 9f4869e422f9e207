// Plain, virtual, pinned and shared memory.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "tests/sim/fixture.h"

namespace {

using Memory = Driver;

TEST_F(Memory, FreeTakesOnlyWhatAllocGave) {
  CUdeviceptr address = 0;
  REFUSED(cuMemAlloc(&address, 0), INVALID_VALUE);
  address = Plain(1000);
  EXPECT_EQ(address % 256, 0U);
  REFUSED(cuMemFree(address + 256), INVALID_VALUE);
  REFUSED(cuMemFree(Mapped()), INVALID_VALUE);
  REFUSED(cuMemFreeHost(At(address)), INVALID_VALUE);
  OK(cuMemFree(address));
  REFUSED(cuMemFree(address), INVALID_VALUE);
}

TEST_F(Memory, SmallAllocationsSharePagesAndLargeOnesDoNot) {
  Plain(kMiB);
  Plain(kMiB);
  EXPECT_EQ(sim_count(0).physical_bytes, kGranule);
  OK(cuMemFree(Plain(kMiB + 1)));
  EXPECT_EQ(sim_count(0).physical_bytes, kGranule);
  EXPECT_EQ(sim_count(0).peak_physical_bytes, 2 * kGranule);
}

TEST_F(Memory, WhatOthersHoldCannotBeHad) {
  Start("capacity:8M,held:4M");
  CUdeviceptr address = Plain(4 * kMiB);
  size_t available = 1;
  size_t total = 0;
  OK(cuMemGetInfo(&available, &total));
  EXPECT_EQ(available, 0U);
  EXPECT_EQ(total, 8 * kMiB);
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuMemAlloc(&address, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
  sim_hold_memory(0, 0);
  Chunk(4 * kMiB);
}

TEST_F(Memory, AnOversubscribedDeviceNeverRefuses) {
  Start("capacity:8M,oversubscribe:true");
  Plain(64 * kMiB);
  EXPECT_EQ(sim_count(0).physical_bytes, 64 * kMiB);
}

TEST_F(Memory, NewMemoryIsNotCleared) {
  Start("real_memory:true");
  EXPECT_NE(*At(Plain()), 0);
}

TEST_F(Memory, PeerAccessCoversPlainMemoryButNotMappings) {
  const CUdeviceptr plain = Plain();
  const CUdeviceptr mapped = Mapped();
  CUcontext owner = nullptr;
  OK(cuCtxGetCurrent(&owner));
  sim_use(1, nullptr, At(plain), 1);
  EXPECT_TRUE(Caught(SIM_NOT_ACCESSIBLE));
  sim_set_device(1);
  OK(cuCtxEnablePeerAccess(owner, 0));
  EXPECT_EQ(cuCtxEnablePeerAccess(owner, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  EXPECT_TRUE(sim_accessible(1, At(plain), 1));
  EXPECT_FALSE(sim_accessible(1, At(mapped), 1));
  OK(Grant(mapped, kGranule, 1));
  EXPECT_TRUE(sim_accessible(1, At(mapped), 1));
}

TEST_F(Memory, DevicesMayBeUnableToBePeers) {
  Start("peers:false");
  int able = 1;
  OK(cuDeviceCanAccessPeer(&able, 0, 1));
  EXPECT_EQ(able, 0);
  EXPECT_EQ(Grant(Mapped(), kGranule, 1), CUDA_ERROR_INVALID_DEVICE);
}

TEST_F(Memory, PinningIsPairedAndOnlyOnce) {
  std::vector<char> own(8192);
  unsigned char *pinned = Pinned(100);
  OK(cuMemHostRegister(own.data(), own.size(), 0));
  EXPECT_EQ(sim_count(0).pinned_bytes, 8292U);
  REFUSED(cuMemHostRegister(&own[4096], 1, 0), HOST_MEMORY_ALREADY_REGISTERED);
  REFUSED(cuMemFreeHost(own.data()), INVALID_VALUE);
  REFUSED(cuMemHostUnregister(pinned), HOST_MEMORY_NOT_REGISTERED);
  OK(cuMemHostUnregister(own.data()));
  OK(cuMemFreeHost(pinned));
  EXPECT_EQ(sim_count(0).pinned_allocations, 0U);
  EXPECT_EQ(sim_count(0).host_waits, 2U);
}

TEST_F(Memory, AForeignPointerFailsOneQueryAndZeroesTheOther) {
  int own = 7;
  void *out = &own;
  CUpointer_attribute type = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  EXPECT_EQ(cuPointerGetAttribute(out, type, Address(out)), CUDA_ERROR_INVALID_VALUE);
  OK(cuPointerGetAttributes(1, &type, &out, Address(out)));
  EXPECT_EQ(own, 0);
  OK(cuPointerGetAttribute(out, type, Address(Pinned(1))));
  EXPECT_EQ(own, CU_MEMORYTYPE_HOST);
}

TEST_F(Memory, AnAddressComesBackButItsBufferIdDoesNot) {
  std::array<unsigned long long, 2> ids = {};
  const CUdeviceptr address = Plain();
  OK(cuPointerGetAttribute(ids.data(), CU_POINTER_ATTRIBUTE_BUFFER_ID, address));
  OK(cuMemFree(address));
  ASSERT_EQ(Plain(), address);
  OK(cuPointerGetAttribute(&ids[1], CU_POINTER_ATTRIBUTE_BUFFER_ID, address));
  EXPECT_NE(ids[0], ids[1]);
}

using Virtual = Driver;

TEST_F(Virtual, ItMayBeUnsupported) {
  Start("vmm:false");
  int supported = 1;
  CUdeviceptr address = 0;
  OK(cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0));
  EXPECT_EQ(supported, 0);
  EXPECT_EQ(cuMemAddressReserve(&address, kGranule, 0, 0, 0), CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(Virtual, ReservationsHaveRulesAndRunOut) {
  Start("address_space:1G");
  CUdeviceptr address = 0;
  REFUSED(cuMemAddressReserve(&address, 1000, 0, 0, 0), INVALID_VALUE);
  REFUSED(cuMemAddressReserve(&address, kGranule, 3, 0, 0), INVALID_VALUE);
  REFUSED(cuMemAddressReserve(&address, kGranule, 0, 1, 0), INVALID_VALUE);
  REFUSED(cuMemAddressReserve(&address, kGranule, 0, 0, 1), INVALID_VALUE);
  OK(cuMemAddressReserve(&address, 600 * kMiB, 256 * kMiB, 0, 0));
  EXPECT_EQ(address % (256 * kMiB), 0U);
  EXPECT_EQ(sim_count(0).reserved_address_bytes, 600 * kMiB);
  EXPECT_EQ(cuMemAddressReserve(&address, 600 * kMiB, 0, 0, 0), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Virtual, AReservationGoesWholeAndEmpty) {
  const CUdeviceptr address = Reserve(2 * kGranule);
  REFUSED(cuMemAddressFree(address, kGranule), INVALID_VALUE);
  Mapped(Chunk(), address + kGranule);
  REFUSED(cuMemAddressFree(address, 2 * kGranule), INVALID_VALUE);
  OK(cuMemUnmap(address + kGranule, kGranule));
  OK(cuMemAddressFree(address, 2 * kGranule));
}

TEST_F(Virtual, AWholeHandleMapsOnAFreeReservedGranule) {
  const CUmemAllocationProp properties = Properties();
  CUmemGenericAllocationHandle handle = 0;
  REFUSED(cuMemCreate(&handle, kMiB, &properties, 0), INVALID_VALUE);
  const size_t size = 2 * kGranule;
  handle = Chunk(size);
  const CUdeviceptr address = Reserve(4 * kGranule);
  REFUSED(cuMemMap(address, kGranule, 0, handle, 0), INVALID_VALUE);
  REFUSED(cuMemMap(address, size, kGranule, handle, 0), INVALID_VALUE);
  REFUSED(cuMemMap(address + 4096, size, 0, handle, 0), INVALID_VALUE);
  REFUSED(cuMemMap(address + 3 * kGranule, size, 0, handle, 0), INVALID_VALUE);
  OK(cuMemMap(address, size, 0, handle, 0));
  REFUSED(cuMemMap(address + kGranule, size, 0, handle, 0), INVALID_VALUE);
  REFUSED(cuMemUnmap(address, kGranule), INVALID_VALUE);
  REFUSED(cuMemUnmap(address, 3 * kGranule), INVALID_VALUE);
  OK(cuMemMap(address + size, size, 0, handle, 0));
  OK(cuMemUnmap(address, 2 * size));
  EXPECT_EQ(sim_count(0).mappings, 0U);
}

TEST_F(Virtual, EveryNewMappingNeedsItsGrant) {
  const CUmemGenericAllocationHandle handle = Chunk();
  const CUdeviceptr address = Mapped(handle);
  OK(cuMemUnmap(address, kGranule));
  OK(cuMemMap(address, kGranule, 0, handle, 0));
  EXPECT_FALSE(sim_accessible(0, At(address), 1));
  REFUSED(Grant(address, 2 * kGranule), INVALID_VALUE);
  OK(Grant(address, kGranule, 0, CU_MEM_ACCESS_FLAGS_PROT_READ));
  sim_read(0, nullptr, At(address), 1);
  EXPECT_FALSE(sim_accessible(0, At(address), 1));
  OK(Grant(address, kGranule));
  EXPECT_TRUE(sim_accessible(0, At(address), kGranule));
}

TEST_F(Virtual, MemoryGoesWithItsLastMappingAndReference) {
  CUmemGenericAllocationHandle handle = Chunk();
  const CUdeviceptr address = Mapped(handle);
  OK(cuMemRelease(handle));
  REFUSED(cuMemRelease(handle), INVALID_VALUE);
  OK(cuMemRetainAllocationHandle(&handle, At(address + 5)));
  OK(cuMemUnmap(address, kGranule));
  EXPECT_EQ(sim_count(0).physical_bytes, kGranule);
  OK(cuMemRelease(handle));
  EXPECT_EQ(sim_count(0).physical_bytes, 0U);
  EXPECT_EQ(sim_count(0).handles, 0U);
}

TEST_F(Virtual, TheRangeAttributeIsTheReservationAndTheRangeCallTheMapping) {
  const CUdeviceptr reservation = Reserve();
  const CUdeviceptr address = Mapped(Chunk(), reservation + kGranule);
  CUdeviceptr start = 0;
  OK(cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address + 9));
  EXPECT_EQ(start, reservation);
  OK(cuMemGetAddressRange(&start, nullptr, address + 9));
  EXPECT_EQ(start, address);
}

TEST_F(Virtual, TheRdmaFlagCanBreakTheGrant) {
  Start("rdma:broken");
  CUmemAllocationProp properties = Properties();
  properties.allocFlags.gpuDirectRDMACapable = 1;
  const CUdeviceptr address = Reserve();
  OK(cuMemMap(address, kGranule, 0, Chunk(kGranule, properties), 0));
  EXPECT_EQ(Grant(address, kGranule), CUDA_ERROR_UNKNOWN);
  Mapped();
}

TEST_F(Virtual, OnlyMemoryThatAskedForThemHasDescriptorsAndDmaBufs) {
  for (const bool asks : {false, true}) {
    CUmemAllocationProp properties = Properties();
    properties.allocFlags.gpuDirectRDMACapable = asks;
    if (asks) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    const CUdeviceptr address = Mapped(Chunk(kGranule, properties));
    unsigned types = 9;
    OK(cuPointerGetAttribute(&types, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, address));
    EXPECT_EQ(types, properties.requestedHandleTypes);
    int file = -1;
    cuMemGetHandleForAddressRange(&file, address, kGranule, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    EXPECT_EQ(close(file) == 0, asks);
  }
}

TEST_F(Virtual, AGrantCostsForEachDevice) {
  const CUdeviceptr address = Mapped();
  const std::array<CUmemAccessDesc, 2> both = {
      {{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
       {{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}}};
  const double before = sim_count(0).driver_us;
  OK(cuMemSetAccess(address, kGranule, both.data(), both.size()));
  EXPECT_DOUBLE_EQ(sim_count(0).driver_us - before, 80);
}

TEST_F(Virtual, AGrantOnABusyDeviceCanStallOrBeRefused) {
  Start("grant_needs_idle:true");
  CUdeviceptr address = Mapped();
  sim_busy(0, nullptr);
  EXPECT_EQ(Grant(address, kGranule), CUDA_ERROR_NOT_READY);
  Start("mapping_waits:true");
  address = Mapped();
  sim_busy(0, nullptr);
  OK(Grant(address, kGranule));
  EXPECT_EQ(sim_count(0).host_waits, 1U);
  EXPECT_EQ(sim_unfinished(0, nullptr), 0U);
}

TEST_F(Virtual, AReservationNeedNotBeAlignedUnlessItAsks) {
  Start("aligned_reservations:false");
  REFUSED(cuMemMap(Reserve(), kGranule, 0, Chunk(), 0), INVALID_VALUE);
  CUdeviceptr address = 0;
  OK(cuMemAddressReserve(&address, kGranule, kGranule, 0, 0));
  Mapped(Chunk(), address);
}

TEST_F(Virtual, PageTablesCanTakeMemory) {
  Start("capacity:3M,mapping_bytes:1M");
  const CUmemGenericAllocationHandle handle = Chunk();
  Mapped(handle);
  EXPECT_EQ(cuMemMap(Reserve(), kGranule, 0, handle, 0), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Virtual, RealBytesAreSharedByAliasesAndAStaleAddressFaults) {
  Start("real_memory:true");
  const CUmemGenericAllocationHandle handle = Chunk();
  const CUdeviceptr old_address = Mapped(handle);
  volatile unsigned char *stale = At(old_address);
  *stale = 42;
  const CUdeviceptr new_address = Mapped(handle);
  OK(cuMemUnmap(old_address, kGranule));
  EXPECT_EQ(*At(new_address), 42);
  EXPECT_DEATH(*stale = 1, "");
}

TEST_F(Virtual, ExportTypesAreFixedAtCreationAndEachImportIsAReference) {
  constexpr auto kFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  int file = -1;
  REFUSED(cuMemExportToShareableHandle(&file, Chunk(), kFile, 0), INVALID_VALUE);
  CUmemAllocationProp properties = Properties(1);
  CUmemGenericAllocationHandle imported = 0;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_FABRIC;
  EXPECT_EQ(cuMemCreate(&imported, kGranule, &properties, 0), CUDA_ERROR_NOT_PERMITTED);
  properties.requestedHandleTypes = kFile;
  const CUmemGenericAllocationHandle handle = Chunk(kGranule, properties);
  OK(cuMemExportToShareableHandle(&file, handle, kFile, 0));
  OK(cuMemImportFromShareableHandle(&imported, At(file), kFile));
  close(file);
  OK(cuMemRelease(handle));
  EXPECT_EQ(sim_count(1).physical_bytes, kGranule);
  OK(cuMemRelease(imported));
  EXPECT_EQ(sim_count(1).physical_bytes, 0U);
}

using Sharing = Driver;

TEST_F(Sharing, OnlyTheBaseOfAPlainBlockHasAHandleAndOnlyOthersOpenIt) {
  CUipcMemHandle handle;
  CUdeviceptr opened = 0;
  REFUSED(cuIpcGetMemHandle(&handle, Mapped()), INVALID_VALUE);
  REFUSED(cuIpcGetMemHandle(&handle, Plain() + 512), INVALID_VALUE);
  OK(cuIpcGetMemHandle(&handle, Plain()));
  EXPECT_EQ(cuIpcOpenMemHandle(&opened, handle, 0), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuIpcOpenMemHandle(&opened, CUipcMemHandle{}, 0), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Sharing, AnotherProcessWritesTheSameBytesAndItsOpensNest) {
  Start("real_memory:true");
  const CUdeviceptr address = Plain();
  CUipcMemHandle handle;
  OK(cuIpcGetMemHandle(&handle, address));
  const pid_t child = fork();
  if (child == 0) {
    Start("real_memory:true");
    CUdeviceptr opened = 0;
    CUdeviceptr again = 0;
    OK(cuIpcOpenMemHandle(&opened, handle, 0));
    OK(cuIpcOpenMemHandle(&again, handle, 0));
    EXPECT_EQ(opened, again);
    REFUSED(cuMemFree(opened), INVALID_VALUE);
    OK(cuIpcCloseMemHandle(opened));
    OK(cuMemsetD8(opened, 42, 1));
    OK(cuCtxSynchronize());
    OK(cuIpcCloseMemHandle(opened));
    REFUSED(cuIpcCloseMemHandle(opened), INVALID_VALUE);
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(*At(address), 42);
}

}  // namespace
