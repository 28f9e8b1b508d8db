// For the gathers and scatters, whose arguments have `indices`, `coordinates` and `fault`.

GIVEN(110) Type Index = I64;

// Adds to `offset` the coordinates from `first` on, and returns whether all were in range.
bool follow(const int first, inout int offset) {
    ROLLED for (int axis = 0; axis < a.coordinates.count; axis++) {
        const int64_t index = i64(load(Index, a.indices, first + axis * a.coordinates.spacing));
        const int at = checked_index(index, a.coordinates.axes[axis].size, a.fault);
        if (at < 0) return false;
        offset += at * a.coordinates.axes[axis].stride;
    }
    return true;
}
