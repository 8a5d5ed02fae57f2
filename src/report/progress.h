#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace flopcast {

/// Shows on stderr how far long work has come: one line that is redrawn on a terminal, and in a log
/// a new line every ten seconds in which something changed.
class ProgressBar {
 public:
  ProgressBar() = default;
  ~ProgressBar() { clear(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// Cheap enough to call at every turn. A `done` past `total` shows as `total`.
  void show(int64_t done, int64_t total, std::optional<double> seconds_left,
            const std::string& detail);

  /// Prints lines that stay, above the bar.
  void say(const std::string& text);

 private:
  void clear();

  std::string shown_;
  bool is_drawn_ = false;
  std::optional<std::chrono::steady_clock::time_point> shown_at_;
};

/// In whole units, for a wait: "45 s", "12 min", "3 h 20 min".
std::string format_wait(double seconds);

}  // namespace flopcast
