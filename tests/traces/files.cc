#include "tests/traces/files.h"

#include <gtest/gtest.h>
#include <zlib.h>

#include <fstream>
#include <sstream>

std::string ReadFile(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  EXPECT_TRUE(file) << path;
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

std::string Fixture(const std::string &name) { return ReadFile("tests/traces/fixtures/" + name); }

std::string TempPath(const std::string &name) { return testing::TempDir() + name; }

std::string WriteTemp(const std::string &name, const std::string &content) {
  std::ofstream(TempPath(name), std::ios::binary) << content;
  return TempPath(name);
}

std::string Gzip(const std::string &content) {
  const std::string path = TempPath("gzip.tmp");
  gzFile file = gzopen(path.c_str(), "wb1");
  EXPECT_EQ(gzfwrite(content.data(), 1, content.size(), file), content.size());
  EXPECT_EQ(gzclose(file), Z_OK);
  return ReadFile(path);
}

std::string Replace(std::string text, const std::string &from, const std::string &to) {
  EXPECT_NE(text.find(from), std::string::npos) << "nothing to replace: " << from;
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string Repeat(const std::string &text, size_t times) {
  std::string all;
  while (times--) all += text;
  return all;
}
