/* Writes the pattern of kernels.h or, with a counter, counts the words that differ from it.
 * pattern.ptx is the same kernel. */
kernel void pattern(global uint *memory, ulong offset, ulong count, ulong edge, ulong tail,
                    ulong first, ulong stride, uint seed, global uint *counters, int counter) {
  ulong i = get_global_id(0);
  if (i >= count) return;
  ulong word = first + (i - 2 * edge) * stride;
  if (i < 2 * edge) word = tail + (i - edge) * 128;
  if (i < edge) word = i * 128;
  uint wanted = seed + (uint)word;
  if (counter < 0) {
    memory[offset + word] = wanted;
  } else if (memory[offset + word] != wanted) {
    atomic_inc(&counters[counter]);
  }
}
