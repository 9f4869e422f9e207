#ifndef WEIR_TESTS_SUPPORT_HOLDS_H
#define WEIR_TESTS_SUPPORT_HOLDS_H

#include <string>

// For EXPECT_PRED2(Holds, text, part), which prints both when it fails.
inline bool Holds(const std::string &text, const std::string &part) {
  return text.find(part) != std::string::npos;
}

#endif
