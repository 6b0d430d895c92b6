//! The cases whose kind is the first word or two of their name.

mod detection;
mod images;
mod recommender;
mod slices;
mod strain;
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
        ["whiten", kind @ ("fir" | "fixed" | "dynamic"), ..] => strain::whiten(case, kind),
        ["snapshotter", ..] => strain::snapshotter(case),
        ["aggregator", ..] => strain::aggregator(case),
        ["resnet1d", ..] => strain::resnet(case),
        ["gw", ..] => strain::stream(case),
        ["dlrm", ..] => recommender::dlrm(case),
        ["nms", ..] | ["yolo", "corners" | "centres", ..] => detection::nms(case),
        ["yolo", "decode", ..] => detection::decode(case),
        ["nemo", ..] => text::nemo(case),
        ["bert" | "minilm", ..] => text::bert(case),
        _ => Err(Skip("its kind is not supported".into()).into()),
    }
}
