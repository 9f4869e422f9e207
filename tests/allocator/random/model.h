// The reference model: what a program can tell about its memory from its own calls alone.
#ifndef WEIR_TESTS_ALLOCATOR_RANDOM_MODEL_H
#define WEIR_TESTS_ALLOCATOR_RANDOM_MODEL_H

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "tests/allocator/simulated.h"

#define REQUIRE(condition) ((condition) ? (void)0 : Broken(__FILE__, __LINE__, #condition))

// Tells what a program does, to explain a failure.
#define TRACE(...) (kTraces ? (void)(fprintf(stderr, __VA_ARGS__), fputc('\n', stderr)) : (void)0)
inline const bool kTraces = std::getenv("WEIR_RANDOM_TRACE");

[[noreturn]] inline void Broken(const char *file, int line, const char *condition) {
  throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": " + condition +
                           "\n  the last error: " + weir_last_error() +
                           "\n  the first violation: " + sim_first_violation());
}

// The stats of a device or a pool, counted the plain way.
class Books {
 public:
  void Add(bool large, int64_t size, int64_t requested) { Change(large, 1, size, requested); }
  void Remove(bool large, int64_t size, int64_t requested) { Change(large, -1, -size, -requested); }
  size_t allocated() const { return bytes_.all.current; }

  void ResetPeaks() {
    for (weir_stat *stat : All()) stat->peak = stat->current;
  }

  void ResetSums() {
    for (weir_stat *stat : All()) stat->allocated = stat->freed = 0;
  }

  // A freed block may be active for a while, unless `settled`. Peaks and sums depend on the order
  // of the calls, which is known only if they were `serial`.
  void Compare(const weir_stats &stats, bool settled, bool serial) const {
    for (const auto part : kParts) {
      REQUIRE(Same(stats.allocation.*part, count_.*part, serial));
      REQUIRE(Same(stats.allocated_bytes.*part, bytes_.*part, serial));
      REQUIRE(Covers(stats.active.*part, count_.*part, settled, serial));
      REQUIRE(Covers(stats.active_bytes.*part, bytes_.*part, settled, serial));
      REQUIRE(Covers(stats.requested_bytes.*part, requested_.*part, settled, serial));
      REQUIRE((stats.active_bytes.*part).current + (stats.inactive_split_bytes.*part).current <=
              (stats.reserved_bytes.*part).current);
    }
  }

 private:
  static constexpr weir_stat weir_stat_family::*kParts[] = {
      &weir_stat_family::all, &weir_stat_family::small_pool, &weir_stat_family::large_pool};

  static bool Same(const weir_stat &a, const weir_stat &b, bool serial) {
    return a.current == b.current &&
           (!serial || (a.peak == b.peak && a.allocated == b.allocated && a.freed == b.freed));
  }

  static bool Covers(const weir_stat &active, const weir_stat &held, bool settled, bool serial) {
    return (settled ? active.current == held.current : active.current >= held.current) &&
           active.peak >= active.current &&
           (!serial || (active.peak >= held.peak && active.allocated == held.allocated));
  }

  static void Change(weir_stat_family &family, bool large, int64_t amount) {
    for (weir_stat *stat : {&family.all, large ? &family.large_pool : &family.small_pool}) {
      stat->current += amount;
      stat->peak = std::max(stat->peak, stat->current);
      (amount > 0 ? stat->allocated : stat->freed) += std::abs(amount);
    }
  }

  void Change(bool large, int64_t count, int64_t size, int64_t requested) {
    Change(count_, large, count);
    Change(bytes_, large, size);
    Change(requested_, large, requested);
  }

  std::array<weir_stat *, 9> All() {
    std::array<weir_stat *, 9> all{};
    size_t next = 0;
    for (weir_stat_family *family : {&count_, &bytes_, &requested_}) {
      for (const auto part : kParts) all[next++] = &(family->*part);
    }
    return all;
  }

  weir_stat_family count_{}, bytes_{}, requested_{};
};

// The addresses of live blocks, no two of which may overlap.
class Addresses {
 public:
  void Add(const char *start, size_t size) {
    const auto next = ends_.lower_bound(start);
    REQUIRE(next == ends_.end() || next->first >= start + size);
    REQUIRE(next == ends_.begin() || std::prev(next)->second <= start);
    ends_.emplace_hint(next, start, start + size);
  }

  void Remove(const char *start) { ends_.erase(start); }
  size_t count() const { return ends_.size(); }
  bool Has(const char *start, size_t size) const {
    const auto found = ends_.find(start);
    return found != ends_.end() && found->second == start + size;
  }

 private:
  std::map<const char *, const char *> ends_;
};

#endif
