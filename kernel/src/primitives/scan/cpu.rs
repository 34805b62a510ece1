pub(super) fn exclusive_sum(values: &mut [u64]) {
    let mut sum = 0;
    for value in values {
        (*value, sum) = (sum, sum + *value);
    }
}
