#include "report/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "base/text.h"
#include "report/terminal.h"

namespace flopcast {
namespace {

constexpr int64_t kBarCells = 24;

}  // namespace

void ProgressBar::show(int64_t done, int64_t total, std::optional<double> seconds_left,
                       const std::string& detail) {
  using namespace std::chrono_literals;
  const size_t columns = terminal_columns(stderr);
  const auto now = std::chrono::steady_clock::now();
  if (!shown_at_ && columns == 0) shown_at_ = now - 8s;  // short work needs no line
  if (shown_at_ && now - *shown_at_ < (columns > 0 ? 90ms : 10s)) return;

  done = std::min(done, total);
  const std::string counts = fmt::format("{}/{}", done, total);
  const std::string rest = detail.empty() ? "" : ", " + printable(detail);
  if (columns == 0 && std::exchange(shown_, counts + rest) == counts + rest) return;
  shown_at_ = now;
  const std::string line =
      counts + (seconds_left && done < total ? ", " + format_wait(*seconds_left) + " left" : "") +
      rest;
  if (columns == 0) {
    std::fprintf(stderr, "%s\n", line.c_str());
    return;
  }
  const std::string filled(total > 0 ? kBarCells * done / total : 0, '#');
  const std::string bar = fmt::format("[{:-<{}}] {}", filled, kBarCells, line);
  std::fprintf(stderr, "\r%s\x1B[K", bar.substr(0, columns - 1).c_str());
  is_drawn_ = true;
}

void ProgressBar::say(const std::string& text) {
  clear();
  for (const std::string_view line : split(text, '\n'))
    std::fprintf(stderr, "%s\n", printable(line).c_str());
}

void ProgressBar::clear() {
  if (std::exchange(is_drawn_, false)) std::fputs("\r\x1B[K", stderr);
}

std::string format_wait(double seconds) {
  if (seconds < 90) return fmt::format("{:.0f} s", std::ceil(seconds));
  const int64_t minutes = std::llround(seconds / 60);
  if (minutes < 60) return fmt::format("{} min", minutes);
  if (minutes < 48 * 60) return fmt::format("{} h {} min", minutes / 60, minutes % 60);
  return fmt::format("{:.1f} days", seconds / 86'400);
}

}  // namespace flopcast
