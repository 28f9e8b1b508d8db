// Scatters updates that combine with elements. Sums of floats depend on their order, so each
// element has one owner, which goes through all updates that could reach it.
//
// Given: the types Element and Index, and Formula, which combines.

struct Arguments {
    Element* output;
    const Index* indices;
    const Element* updates;
    Fault fault;
    int threads, rival_count;
    Divisor owners;
    // Both walk the output, the indices and the updates: along the axes on which updates cannot
    // meet, and along those on which they can.
    Walk<3> apart, rivals;
    Coordinates coordinates;
};

KERNEL(BLOCK)(const Arguments a) {
    int number = thread_in_grid();
    if (number >= a.threads) return;
    const int owner = a.owners.take_from(number);
    const Offsets<3> first = a.apart.locate(number);
    for (int rival = 0; rival < a.rival_count; rival++) {
        const Offsets<3> at = a.rivals.locate(rival);
        int offset = first.of[0];
        if (!a.coordinates.follow(a.indices + (first.of[1] + at.of[1]), offset, a.fault)) continue;
        int rest = offset;
        if (a.owners.take_from(rest) != owner) continue;
        a.output[offset] = Formula::apply(nullptr, a.output[offset], a.updates[first.of[2] + at.of[2]]);
    }
}
