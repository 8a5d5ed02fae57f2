#include "base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace flopcast {
namespace {

std::vector<std::string> child_environment(const Command& command) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry; ++entry) entries.emplace_back(*entry);
  for (const auto& [name, value] : command.environment) {
    const std::string prefix = name + "=";
    std::erase_if(entries, [&](const std::string& entry) { return entry.starts_with(prefix); });
    entries.push_back(prefix + value);
  }
  return entries;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1, nullptr);
  std::transform(strings.begin(), strings.end(), pointers.begin(),
                 [](std::string& text) { return text.data(); });
  return pointers;
}

/// What posix_spawn does between fork and exec.
struct SpawnSetup {
  explicit SpawnSetup(const Command& command) {
    posix_spawn_file_actions_init(&actions);
    const auto redirect = [&](int stream, const fs::path& path, int flags) {
      if (!path.empty())
        posix_spawn_file_actions_addopen(&actions, stream, path.c_str(), flags, 0666);
    };
    redirect(STDIN_FILENO, command.stdin_file, O_RDONLY);
    redirect(STDOUT_FILENO, command.stdout_file, O_WRONLY | O_CREAT | O_APPEND);
    redirect(STDERR_FILENO, command.stderr_file, O_WRONLY | O_CREAT | O_APPEND);
    if (command.socket >= 0) {
      posix_spawn_file_actions_adddup2(&actions, command.socket, STDIN_FILENO);
      posix_spawn_file_actions_adddup2(&actions, command.socket, STDOUT_FILENO);
    }
    if (command.stdout_to_stderr) {
      posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    }
    if (!command.directory.empty()) {
      posix_spawn_file_actions_addchdir_np(&actions, command.directory.c_str());
    }

    posix_spawnattr_init(&attributes);
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int signal : command.blocked_signals) sigaddset(&blocked, signal);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(
        &attributes, POSIX_SPAWN_SETSIGMASK | (command.own_group ? POSIX_SPAWN_SETPGROUP : 0));
  }

  ~SpawnSetup() {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  }

  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
};

/// With SIGCHLD ignored, which a parent can pass down, the kernel discards exit codes.
void keep_exit_codes() {
  struct sigaction current {};
  sigaction(SIGCHLD, nullptr, &current);
  if (current.sa_handler == SIG_IGN) std::signal(SIGCHLD, SIG_DFL);
}

/// Whether the search for a command's program meets a file of its name, executable or not.
bool search_meets_a_file(const Command& command) {
  const char* path = std::getenv("PATH");
  return std::ranges::any_of(
      split(path ? path : "/bin:/usr/bin", ':'), [&](std::string_view folder) {
        std::error_code ignored;
        return fs::exists(command.directory / folder / command.argv[0], ignored);
      });
}

/// posix_spawnp gives one errno for all its steps, so this finds the step that it came from.
std::string why_not_started(const Command& command, int failure) {
  if (failure != ENOENT && failure != EACCES && failure != ENOTDIR) return std::strerror(failure);
  // In the order of SpawnSetup, which has created each output file that it got past.
  for (const auto& [path, mode] :
       {std::pair(command.stdin_file, R_OK), std::pair(command.stdout_file, W_OK),
        std::pair(command.stderr_file, W_OK), std::pair(command.directory, X_OK)}) {
    if (!path.empty() && access(path.c_str(), mode) != 0)
      return fmt::format("{}: {}", path.string(), std::strerror(failure));
  }
  // One closed folder on PATH, as `su` often leaves, makes every missing program an EACCES.
  const bool is_missing = !contains(command.argv[0], "/") && !search_meets_a_file(command);
  return std::strerror(is_missing ? ENOENT : failure);
}

double to_seconds(const timeval& time) { return time.tv_sec + time.tv_usec * 1e-6; }

}  // namespace

Process::Process(const Command& command)
    : program_(command.argv.at(0)), own_group_(command.own_group) {
  keep_exit_codes();
  std::vector<std::string> argv = command.argv;
  std::vector<std::string> environment = child_environment(command);
  const SpawnSetup setup(command);
  const int failure =
      posix_spawnp(&pid_, program_.c_str(), &setup.actions, &setup.attributes,
                   null_terminated(argv).data(), null_terminated(environment).data());
  if (failure != 0)
    throw InputError("cannot run {}: {}", program_, why_not_started(command, failure));
}

Process::~Process() {
  send(SIGKILL);
  try {
    wait_for(std::chrono::seconds(1));  // one that is stuck in a driver cannot die yet
  } catch (const Error&) {
  }
}

void Process::reap(int options) {
  int status = 0;
  rusage usage{};
  const pid_t ended = wait4(pid_, &status, options, &usage);
  if (ended < 0 && errno != EINTR)
    throw Error("lost track of {}: {}", program_, std::strerror(errno));
  if (ended <= 0) return;
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  status_ = {.code = signal ? 128 + signal : WEXITSTATUS(status),
             .signal = signal,
             .cpu_seconds = to_seconds(usage.ru_utime) + to_seconds(usage.ru_stime),
             .peak_rss_bytes = usage.ru_maxrss * kKiB};
}

std::optional<ExitStatus> Process::poll() {
  if (!status_) reap(WNOHANG);
  return status_;
}

std::optional<ExitStatus> Process::wait_for(std::chrono::milliseconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  std::chrono::microseconds pause(100);
  while (!poll() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(pause);
    pause = std::min(pause * 2, std::chrono::microseconds(10'000));
  }
  return status_;
}

ExitStatus Process::wait() {
  while (!status_) reap(0);
  return *status_;
}

void Process::send(int signal) {
  if (!status_) kill(own_group_ ? -pid_ : pid_, signal);
}

ExitStatus run_command(const Command& command) { return Process(command).wait(); }

CommandOutput capture_command(Command command) {
  const TemporaryDirectory folder;
  command.stdout_file = folder.path() / "out";
  command.stderr_file = folder.path() / "err";
  const ExitStatus status = run_command(command);
  return {status, read_file(command.stdout_file), read_file(command.stderr_file)};
}

std::optional<fs::path> find_program(const std::string& name) {
  const char* path = std::getenv("PATH");
  for (const std::string_view folder : split(path ? path : "", ':')) {
    fs::path candidate = fs::path(folder) / name;
    std::error_code ignored;
    if (fs::is_regular_file(candidate, ignored) && access(candidate.c_str(), X_OK) == 0) {
      return candidate;
    }
  }
  return std::nullopt;
}

std::string shell_quote(const std::vector<std::string>& argv) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) || contains("_-+=/.,:@%", std::string(1, c));
  };
  std::string line;
  for (const std::string& argument : argv) {
    if (!line.empty()) line += ' ';
    if (!argument.empty() && std::all_of(argument.begin(), argument.end(), is_plain)) {
      line += argument;
      continue;
    }
    line += '\'';
    for (const char c : argument) line += c == '\'' ? std::string("'\\''") : std::string(1, c);
    line += '\'';
  }
  return line;
}

}  // namespace flopcast
