use std::ops::Add;

pub(crate) fn exclusive_sum<T: Copy + Default + Add<Output = T>>(values: &mut [T]) {
    let mut sum = T::default();
    for value in values {
        (*value, sum) = (sum, sum + *value);
    }
}
