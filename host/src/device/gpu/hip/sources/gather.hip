// All three kinds of gather, an element to a thread.
//
// Given: the types Element and Index.

struct Arguments {
    const Element* data;
    const Index* indices;
    Element* output;
    Fault fault;
    int count;
    // The data, without the axes that indices address; the indices; and the output.
    Walk<3> elements;
    Coordinates coordinates;
};

KERNEL(BLOCK)(const Arguments a) {
    const int number = thread_in_grid();
    if (number >= a.count) return;
    Offsets<3> at = a.elements.locate(number);
    const bool exists = a.coordinates.follow(a.indices + at.of[1], at.of[0], a.fault);
    a.output[at.of[2]] = exists ? a.data[at.of[0]] : Element{};
}
