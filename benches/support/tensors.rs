//! Timing the same workloads through tensors.

use cuscratch::prelude::*;
use cuscratch::torch::tch::{self, Tensor, kind::Element};
use cuscratch::torch::{Ops, current_stream};

use super::{Bench, Measured, milliseconds};

const COLUMNS: &str = "workload\ttorch_ms\ttensor_ms";

impl Bench {
    pub(crate) fn device(&self) -> tch::Device {
        if self.cx.device() == Device::Cpu { tch::Device::Cpu } else { tch::Device::Cuda(0) }
    }

    /// A copy of `buffer` as elements of `T`.
    pub(crate) fn tensor<T: Element + bytemuck::Pod>(
        &self,
        buffer: &Buffer<impl bytemuck::Pod>,
        shape: &[i64],
    ) -> Tensor {
        let elements = buffer.view().cast::<T>().unwrap().to_vec().unwrap();
        Tensor::from_slice(&elements).view(shape).to(self.device())
    }

    /// If the workload was `measured`, times what `prepare` returns, and compares the two.
    pub(crate) fn through_tensors<T, Call: Fn(&Ops) -> cuscratch::Result<T>>(
        &mut self,
        name: &str,
        measured: &Option<Measured>,
        prepare: impl FnOnce(&Self) -> Call,
    ) {
        let Some(plain) = measured.as_ref().and_then(|measured| measured.torch_median_ms) else {
            return;
        };
        let (call, ops, stream) =
            (prepare(self), Ops::new(), current_stream(self.device()).unwrap());
        let timed = self.time(&format!("{name}/tensors"), &stream, || call(&ops), || ());
        let Some(ms) = timed else { return };
        if self.appendix.is_empty() {
            self.appendix.push(COLUMNS.to_owned());
        }
        self.appendix.push([name.to_owned(), milliseconds(plain), milliseconds(ms)].join("\t"));
    }
}
