// Winning configs by device and problem, from `warptune export --format cpp`. It needs only C++17.
//
// Each kernel has a namespace within `tuned`, with a Problem, a Config and best(problem, device).
// A config was checked only on the problems that it won.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#ifndef TUNED_LOOKUP_1
#define TUNED_LOOKUP_1
namespace tuned {

// The config won this very problem, or serves a tuned range around it, or won the nearest problem.
enum class Match { exact, range, nearest };

namespace detail {

using Sizes = std::vector<std::int64_t>;
using Text = std::optional<std::string>;

struct Run {
    std::int64_t low, high, step;
    bool holds(std::int64_t size) const { return low <= size && size <= high && (size - low) % step == 0; }
};

// A config, each axis's sizes at which it is legal (no axes for all), and the problems that it failed.
struct Option {
    std::size_t config;
    std::vector<std::vector<Run>> legal;
    std::vector<Sizes> failed;

    bool runs_at(const Sizes& sizes) const {
        for (const Sizes& barred : failed)
            if (barred == sizes) return false;
        for (std::size_t axis = 0; axis < legal.size(); ++axis) {
            bool is_held = false;
            for (const Run& run : legal[axis]) is_held = is_held || run.holds(sizes[axis]);
            if (!is_held) return false;
        }
        return true;
    }
};

// Winners that differ only in their sizes: those of a tuned range within `bounds`, or else all.
// `ranks` counts the sizes in each field. `rows` has each problem's sizes, and then the number of its option.
struct Table {
    std::string_view device;
    std::vector<Text> fixed;
    std::vector<bool> needs;
    std::vector<std::size_t> ranks;
    std::vector<Run> bounds;
    std::vector<Sizes> divisors;
    std::int64_t per_vector;
    std::vector<Option> options;
    Sizes rows;

    bool takes(const std::vector<Text>& others, const std::vector<Sizes>& shapes, const Sizes& sizes) const {
        for (std::size_t at = 0; at < others.size(); ++at)
            if (others[at] ? others[at] != fixed[at] : needs[at]) return false;
        for (std::size_t at = 0; at < shapes.size(); ++at)
            if (shapes[at].size() != ranks[at]) return false;
        for (std::size_t axis = 0; axis < bounds.size(); ++axis)
            if (!bounds[axis].holds(sizes[axis])) return false;
        return true;
    }

    // Within a range: the ratio of the sizes, times 4 for each divisor that divides only one side.
    double gap(const Sizes& ours, const std::int64_t* theirs) const {
        double ratio = 1;
        for (std::size_t axis = 0; axis < ours.size(); ++axis) {
            const double one = double(ours[axis]), other = double(theirs[axis]);
            ratio *= one > other ? one / other : other / one;
            for (const std::int64_t by : divisors[axis])
                if ((ours[axis] % by == 0) != (theirs[axis] % by == 0)) ratio *= 4;
        }
        return ratio;
    }

    // Elsewhere: in doublings, and more where the innermost sizes are aligned differently.
    double distance(const Sizes& ours, const std::int64_t* theirs) const {
        double squares = 0;
        for (std::size_t axis = 0; axis < ours.size(); ++axis)
            squares += std::pow(std::log2(double(ours[axis])) - std::log2(double(theirs[axis])), 2);
        const auto differs = [&](std::int64_t by) {
            return (ours.back() % by == 0) != (theirs[ours.size() - 1] % by == 0);
        };
        return std::round((std::sqrt(squares) + 2.0 * differs(per_vector) + 0.5 * differs(16)) * 1e8);
    }
};

inline std::string spelled(bool value) { return value ? "true" : "false"; }
inline std::string spelled(std::int64_t value) { return std::to_string(value); }
inline std::string spelled(const std::string& value) { return value; }
inline std::string spelled(const Sizes& values) {
    std::string joined;
    for (const std::int64_t value : values) joined += (joined.empty() ? "" : "x") + std::to_string(value);
    return joined;
}
template <class Value>
Text text(const std::optional<Value>& value) {
    return value ? Text(spelled(*value)) : std::nullopt;
}

inline Sizes shape(const Sizes& sizes) { return sizes; }
inline Sizes shape(const std::optional<std::int64_t>& size) { return size ? Sizes{*size} : Sizes{}; }

// The number of the config, and how it matches.
inline std::optional<std::pair<std::size_t, Match>> find(const std::vector<Table>& tables,
                                                         std::string_view device,
                                                         const std::vector<Text>& others,
                                                         const std::vector<Sizes>& shapes) {
    Sizes sizes;
    for (const Sizes& own : shapes) sizes.insert(sizes.end(), own.begin(), own.end());
    for (const std::int64_t size : sizes)
        if (size < 1) return std::nullopt;
    for (const Match match : {Match::exact, Match::range, Match::nearest}) {
        const Option* found = nullptr;
        double least = 0;
        for (const Table& table : tables) {
            if (table.device != device || table.bounds.empty() == (match == Match::range)) continue;
            if (!table.takes(others, shapes, sizes)) continue;
            for (std::size_t at = 0; at < table.rows.size(); at += sizes.size() + 1) {
                const std::int64_t* won = &table.rows[at];
                const Option& option = table.options[std::size_t(won[sizes.size()])];
                if (match == Match::exact) {
                    if (std::equal(sizes.begin(), sizes.end(), won)) return std::pair(option.config, match);
                    continue;
                }
                const double apart = match == Match::range ? table.gap(sizes, won) : table.distance(sizes, won);
                if ((!found || apart < least) && option.runs_at(sizes)) found = &option, least = apart;
            }
            if (found && match == Match::range) break;
        }
        if (found) return std::pair(found->config, match);
    }
    return std::nullopt;
}

}  // namespace detail
}  // namespace tuned
#endif
