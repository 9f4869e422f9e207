// Files for the tests of the readers and the command.
#ifndef TESTS_TRACES_FILES_H
#define TESTS_TRACES_FILES_H

#include <string>

std::string ReadFile(const std::string &path);
std::string Fixture(const std::string &name);

// Both give a path in the test's own folder.
std::string TempPath(const std::string &name);
std::string WriteTemp(const std::string &name, const std::string &content);

std::string Gzip(const std::string &content);
std::string Replace(std::string text, const std::string &from, const std::string &to);
std::string Repeat(const std::string &text, size_t times);

#define EXPECT_CONTAINS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

#endif
