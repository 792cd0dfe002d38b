// Chooses the row that each sequence is packed into.
#include "binding.h"

namespace {

bool has_room(const i64* used, const i64* lengths, const std::vector<i64>& limits) {
    for (size_t f = 0; f < limits.size(); f++)
        if (lengths[f] > limits[f] - used[f]) return false;
    return true;
}

// Copies rows of limits.size() numbers. Each must be from 0 to its limit, so no later sum or difference overflows.
std::vector<i64> within_limits(Ints numbers, const std::vector<i64>& limits) {
    require(numbers.size() % limits.size() == 0, "there must be one number for each limit");
    std::vector<i64> copy(numbers.size());
    for (size_t i = 0; i < copy.size(); i++) {
        copy[i] = numbers[i];
        require(0 <= copy[i] && copy[i] <= limits[i % limits.size()], "a length is out of range");
    }
    return copy;
}

Object first_fit(Arguments& arguments) {
    PyObject *lengths_object, *limits_object, *used_object;
    Py_ssize_t max_open;
    arguments.parse("OOOn", &lengths_object, &limits_object, &used_object, &max_open);
    Ints given_lengths = arguments.ints(lengths_object), given_limits = arguments.ints(limits_object),
         given_used = arguments.ints(used_object);
    require(given_limits.size() && max_open > 0, "there must be a limit and an open row");
    Bytes rows, starts, still_open;
    without_gil([&] {
        size_t width = given_limits.size();
        std::vector<i64> limits(width);
        for (size_t f = 0; f < width; f++) limits[f] = given_limits[f];
        std::vector<i64> lengths = within_limits(given_lengths, limits), used = within_limits(given_used, limits);
        size_t count = used.size() / width;
        auto first_open = [&] { return count - std::min(count, size_t(max_open)); };
        for (size_t at = 0; at < lengths.size(); at += width) {
            size_t row = first_open();
            while (row < count && !has_room(&used[row * width], &lengths[at], limits)) row++;
            if (row == count) used.resize(++count * width);
            rows.put<i64>(row);
            for (size_t f = 0; f < width; f++) {
                starts.put(used[row * width + f]);
                used[row * width + f] += lengths[at + f];
            }
        }
        for (size_t i = first_open() * width; i < used.size(); i++) still_open.put(used[i]);
    });
    return Object(
        PyTuple_Pack(3, to_view(rows, "q").get(), to_view(starts, "q").get(), to_view(still_open, "q").get()));
}

}  // namespace

PyMethodDef pack_functions[] = {EXPORT(first_fit), {}};
