#include "base/process.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "support/errors.h"

namespace flopcast {
namespace {

using namespace std::chrono_literals;

TEST(Process, CapturesOutputInAnotherFolderAndEnvironment) {
  const TemporaryDirectory folder;
  write_file_atomically(folder.path() / "in", "typed");
  const CommandOutput output =
      capture_command({.argv = {"sh", "-c", "cat; ls; echo $A >&2; exit 3"},
                       .environment = {{"A", "b c"}},
                       .stdin_file = folder.path() / "in",
                       .directory = folder.path()});
  EXPECT_EQ(output.status.code, 3);
  EXPECT_EQ(output.out, "typedin\n");
  EXPECT_EQ(output.err, "b c\n");
}

TEST(Process, ASignalToItsOwnGroupReachesItsChildren) {
  const TemporaryDirectory folder;
  // The shell ignores the signal, and ends only because its child does not.
  Process shell({.argv = {"sh", "-c", "sleep 60 & trap '' TERM; : > ready; wait $!"},
                 .stderr_file = "/dev/null",
                 .directory = folder.path(),
                 .own_group = true});
  while (!fs::exists(folder.path() / "ready")) ASSERT_FALSE(shell.wait_for(1ms));
  shell.send(SIGTERM);
  const ExitStatus status = shell.wait();
  EXPECT_EQ(status.code, 128 + SIGTERM);
  EXPECT_EQ(status.signal, 0);
}

TEST(Process, DestructionKillsAndReaps) {
  const int pid = Process({{"sleep", "60"}}).pid();
  EXPECT_EQ(kill(pid, 0), -1);
  EXPECT_THAT([] { run_command({{"/no/such/program"}}); },
              RefusesWith("cannot run /no/such/program"));
}

TEST(Process, AMissingFolderOrStreamIsNotBlamedOnTheProgram) {
  for (const auto part :
       {&Command::stdin_file, &Command::stdout_file, &Command::stderr_file, &Command::directory}) {
    Command command{{"true"}};
    command.*part = "/no/such/place";
    EXPECT_THAT([&] { run_command(command); },
                RefusesWith("cannot run true: /no/such/place: No such file"));
  }
}

/// Prints why `program` does not start, and exits. Root is refused nothing, so it steps down.
[[noreturn]] void fail_to_start(const std::string& program, const std::string& path) {
  constexpr uid_t kNobody = 65534;
  if (geteuid() == 0 && setuid(kNobody) != 0) std::_Exit(2);
  setenv("PATH", path.c_str(), 1);
  try {
    run_command({{program}});
  } catch (const InputError& error) {
    fmt::print(stderr, "{}", error.what());
  }
  std::_Exit(0);
}

TEST(Process, AClosedFolderOnPathDoesNotHideWhyAProgramCannotStart) {
  const TemporaryDirectory closed;
  fs::permissions(closed.path(), fs::perms::owner_read);
  const std::string path = closed.path().string() + ":/etc";
  const auto ends_well = testing::ExitedWithCode(0);
  EXPECT_EXIT(fail_to_start("no-such-program", path), ends_well, "no-such-program: No such file");
  EXPECT_EXIT(fail_to_start("passwd", path), ends_well, "passwd: Permission denied");
}

TEST(Process, QuotedArgumentsSurviveAShell) {
  const std::string line = shell_quote({"printf", "%s|", "a b", "", "it's", "$(id)", "*", "\n"});
  EXPECT_EQ(capture_command({{"sh", "-c", line}}).out, "a b||it's|$(id)|*|\n|");
}

}  // namespace
}  // namespace flopcast
