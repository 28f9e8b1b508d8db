// Scatters updates that replace elements, one to a thread. Of several for one element the last
// must win, so three launches clear the claims, stake them, and let the winners write.
//
// Given: the types Element and Index.

enum Pass { CLEAR, CLAIM, WRITE };

struct Arguments {
    Element* output;
    const Index* indices;
    const Element* updates;
    Fault fault;
    // One for each element of the output.
    int* claims;
    int count, pass;
    // The output, without the axes that indices address; the indices; and the updates.
    Walk<3> elements;
    Coordinates coordinates;
};

KERNEL(BLOCK)(const Arguments a) {
    const int number = thread_in_grid();
    if (number >= a.count) return;
    Offsets<3> at = a.elements.locate(number);
    if (!a.coordinates.follow(a.indices + at.of[1], at.of[0], a.fault)) return;
    int* const claim = a.claims + at.of[0];
    if (a.pass == CLEAR) *claim = 0;
    else if (a.pass == CLAIM) atomicMax(claim, number);
    else if (*claim == number) a.output[at.of[0]] = a.updates[at.of[2]];
}
