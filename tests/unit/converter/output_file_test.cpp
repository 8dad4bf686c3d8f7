#include "converter/output/output_file.h"

#include <fcntl.h>

#include "tests/unit/support/temporary_folder.h"

namespace gpumemtrace {
namespace {

namespace fs = std::filesystem;
using OutputFileTest = InTemporaryFolder;

TEST_F(OutputFileTest, AppearsOnlyWhenPublished) {
  {
    OutputFile abandoned(folder / "a.pickle");
    abandoned.write("half");
    EXPECT_FALSE(fs::exists(folder / "a.pickle"));
  }
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(OutputFileTest, TheNewestGetsThePlainNameAndNothingIsLost) {
  for (const char* content : {"first", "second", "third"}) {
    OutputFile file(folder / "new/a.pickle");
    file.write(content);
    file.publish();
  }
  const auto read = [&](const char* name) { return File(folder / "new" / name, O_RDONLY).read(0, 100); };
  EXPECT_EQ(read("a.pickle"), "third");
  EXPECT_EQ(read("a.1.pickle"), "first");
  EXPECT_EQ(read("a.2.pickle"), "second");
}

TEST_F(OutputFileTest, OfTwoThatAreMadeAtOnceTheFirstCanStandAlone) {
  {
    OutputFile first(folder / "summary.txt"), second(folder / "summary.txt");
    first.write("first");
    second.write("second");
    first.publish_unless_taken();
    second.publish_unless_taken();
  }
  EXPECT_EQ(File(folder / "summary.txt", O_RDONLY).read(0, 100), "first");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

}  // namespace
}  // namespace gpumemtrace
