//! The cases whose kind is the first word or two of their name.

mod images;
mod slices;
mod text;

use anyhow::Result;

use crate::case::{Case, Skip};

pub fn run(case: &Case, name: &str) -> Result<()> {
    match name.split('_').collect::<Vec<_>>()[..] {
        ["pixel", "shuffle", ..] => images::pixels(case, trtsmith_layers::pixel_shuffle),
        ["pixel", "unshuffle", ..] => images::pixels(case, trtsmith_layers::pixel_unshuffle),
        ["espcn", ..] => images::espcn(case),
        ["resnet18", ..] => images::resnet(case, trtsmith_models::resnet::ResNet::R18),
        ["resnet34", ..] => images::resnet(case, trtsmith_models::resnet::ResNet::R34),
        ["resnet50", ..] => images::resnet(case, trtsmith_models::resnet::ResNet::R50),
        ["strided", ..] => slices::strided(case),
        ["nemo", ..] => text::nemo(case),
        ["bert" | "minilm", ..] => text::bert(case),
        _ => Err(Skip("its kind is not supported".into()).into()),
    }
}
