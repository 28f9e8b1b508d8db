// How reductions, pools and running totals combine elements. One kind is given.

GIVEN(130) bool KIND_Sum = false;
GIVEN(131) bool KIND_Mean = false;
GIVEN(132) bool KIND_Product = false;
GIVEN(133) bool KIND_Max = false;
GIVEN(134) bool KIND_Min = false;
GIVEN(135) bool KIND_ArgMax = false;
GIVEN(136) bool KIND_ArgMin = false;
GIVEN(137) Type Element = F32;
// The bits of the result for no elements.
GIVEN(138) uint64_t NEUTRAL = 0;

Number neutral() { return wide(Element, number(NEUTRAL)); }

Number combine(const Type t, const Number x, const Number y) {
    return KIND_Max ? Max(t, x, y) : KIND_Min ? Min(t, x, y) : KIND_Product ? Mul(t, x, y) : Add(t, x, y);
}

Number mean(const Type t, const Number sum, const int count) {
    return Div(t, sum, t == F64 ? number(double(count)) : IS_FLOAT(t) ? number(float(count)) : number(count));
}
