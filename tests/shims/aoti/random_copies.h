#ifndef WEIR_TESTS_SHIMS_AOTI_RANDOM_COPIES_H
#define WEIR_TESTS_SHIMS_AOTI_RANDOM_COPIES_H

#include "tests/shims/aoti/fixture.h"

// Copies, clones and zeroes random views among `places`, and checks every element of the storage
// against a model that moves one at a time.
void CheckRandomCopies(const std::vector<Place> &places, uint64_t seed, int count);

#endif
