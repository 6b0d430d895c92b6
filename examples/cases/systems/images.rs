//! Pixel shuffles, ESPCN and ResNet.

use anyhow::Result;
use trtsmith::ndarray::Array1;
use trtsmith::{Network, Tensor};
use trtsmith_models::espcn::Espcn;
use trtsmith_models::resnet::ResNet;

use crate::case::{Case, symbolic};

fn image<'n>(case: &Case, net: &'n Network) -> Result<Tensor<'n, f32>> {
    let x = case.tensors.get("input.x")?;
    let rank = x.shape().len();
    let names = [(rank - 1, "width"), (rank - 2, "height"), (0, "batch")];
    Ok(net.input("x", symbolic(x, &names)))
}

pub fn pixels(case: &Case, layer: fn(Tensor<f32>, usize) -> Tensor<f32>) -> Result<()> {
    let net = Network::new();
    net.output("y", layer(image(case, &net)?, case.parameter("factor")?));
    case.check(net)
}

pub fn espcn(case: &Case) -> Result<()> {
    let (net, weights) = (Network::new(), case.weights()?);
    let model = Espcn { factor: case.parameter("factor")?, ..Espcn::of(&weights) };
    net.output("y", model.upscale(image(case, &net)?, weights));
    case.check(net)
}

pub fn resnet(case: &Case, model: ResNet) -> Result<()> {
    let (net, weights) = (Network::new(), case.weights()?);
    let pixels = net.input::<u8>("pixels", symbolic(case.tensors.get("input.pixels")?, &[(0, "batch")]));
    let per_channel = |key| anyhow::Ok(net.constant(Array1::<f32>::from_vec(case.parameter(key)?)).reshape((-1, 1, 1)));
    let x = (pixels.cast::<f32>() / 255 - per_channel("mean")?) / per_channel("std")?;
    let pooled = model.pooled(x, weights.clone());
    net.output("pooled", pooled);
    net.output("logits", ResNet::classify(pooled, weights));
    case.check(net)
}
