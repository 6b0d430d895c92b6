//! Whole models beside the same ones through ONNX, from the files that benches/peers/export.py writes.

use std::path::Path;
use std::rc::Rc;

use trtsmith::{Element, Network, Tensor, TensorRt, Weights, f16};
use trtsmith_models::bert::{Bert, Tokens};
use trtsmith_models::resnet::ResNet;

use crate::workload::{Form, Kind, Workload, on};

fn pair<T: Element>(
    folder: &Path,
    name: &str,
    shape: &[usize],
    model: fn(Tensor<T>, Weights) -> Tensor<f16>,
) -> Workload {
    let (weights, onnx) =
        (Weights::open(folder.join(format!("{name}.safetensors"))).unwrap(), folder.join(format!("{name}.onnx")));
    let mut workload = on(format!("{name}_exported_{}", shape[0]), shape, move |x| model(x, weights.clone()));
    let import = move |net: &Network| {
        net.output("y", net.onnx(&TensorRt::load().unwrap().onnx(&onnx).unwrap()).get::<f16>("result"))
    };
    workload.forms.push(Form { kind: Kind::Onnx, record: Rc::new(import) });
    workload.also_as(Kind::FastMath)
}

/// None, unless `TRTSMITH_EXPORTED` names the files' folder.
pub fn all() -> Vec<Workload> {
    let Some(folder) = std::env::var_os("TRTSMITH_EXPORTED") else { return Vec::new() };
    let both = |batch| {
        let bert = pair(folder.as_ref(), "bert", &[batch, 128], |ids, w| {
            Bert::default().hidden_states(Tokens { ids, types: ids.minimum(1), mask: ids }, w).pop().unwrap()
        });
        let resnet = pair(folder.as_ref(), "resnet18", &[batch, 3, 224, 224], |x, w| ResNet::R18.logits(x, w));
        [resnet.doing(3_630_000_000), bert.doing(22_350_000_000)]
    };
    [1, 32].into_iter().flat_map(both).collect()
}
