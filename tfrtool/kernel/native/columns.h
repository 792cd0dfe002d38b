// Collects the features of parsed records in columns, one for each name and kind.
#pragma once

#include "binding.h"
#include "wire.h"

class ColumnBuilder {
   public:
    // Features whose name ID is below `first_name` are left out. Only result() needs the GIL.
    ColumnBuilder(const Rows& frames, u32 first_name) : rows_(frames.count), spare_values_(frames.bytes()), first_name_(first_name) {}

    // Adds the record that the parser has just read.
    void add(const Parser& record, size_t row);

    // Returns a Python list of Columns, which take over the memory.
    Object result(const Names& names);

   private:
    // A column being built; Column in values.py describes the fields.
    struct Column {
        u32 name;
        bool list;
        Kind kind;
        Bytes rows = {}, offsets = {}, values = {}, ends = {}, steps = {}, step_has_kind = {};
        i64 value_count = 0;
        void add(const Feature& feature);
    };
    Column& column_for(u32 name, bool list, Kind kind);

    size_t rows_, spare_values_;
    u32 first_name_;
    std::deque<Column> columns_;  // A deque, so that adding a column does not move the others.
    std::vector<Column*> slots_;  // Eight for each name: four kinds, as a feature and as a feature list.
};
