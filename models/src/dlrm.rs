//! The DLRM recommender, under the key names of its reference implementation.

use trtsmith::{Error, Float, Result, Tensor, Weights};
use trtsmith_layers::dlrm::{Interaction, Mlp, Placement, TableType, Tables};

/// A DLRM's sizes and layout.
#[derive(Clone, Debug)]
pub struct Dlrm {
    /// `emb_l`.
    pub tables: Tables,
    /// Where the tables are kept.
    pub placement: Placement,
    /// `bot_l`, on the numerical features.
    pub bottom: Mlp,
    /// `top_l`, on the interaction.
    pub top: Mlp,
    /// The interaction is padded to a multiple of this.
    pub granularity: usize,
}

/// What a DLRM computes.
#[derive(Clone, Copy)]
pub struct Prediction<'n, T> {
    /// The top MLP's input.
    pub interaction: Tensor<'n, T>,
    /// `[batch, 1]`, before the sigmoid.
    pub logit: Tensor<'n, T>,
    /// The logit's sigmoid.
    pub probability: Tensor<'n, f32>,
    /// `[batch, tables]`: which indices were outside their tables, and so read zeros.
    pub out_of_range: Tensor<'n, bool>,
}

fn stored_mlp(w: Weights) -> Result<Mlp> {
    let shapes =
        Vec::from_iter((0..).map_while(|layer| w.at(2 * layer).at("weight").shape().filter(|shape| shape.len() == 2)));
    let first =
        shapes.first().ok_or_else(|| Error::Tensor(format!("the checkpoint has no matrix `{}.0.weight`", w.key())))?;
    Ok(Mlp { widths: [first[1]].into_iter().chain(shapes.iter().map(|shape| shape[0])).collect(), interleaved: false })
}

impl Dlrm {
    /// The sizes in a checkpoint, with baked tables and a granularity of 32.
    pub fn of(w: &Weights, stored_as: TableType) -> Result<Dlrm> {
        let (tables, bottom, top) =
            (Tables::of(&w.at("emb_l"), stored_as)?, stored_mlp(w.at("bot_l"))?, stored_mlp(w.at("top_l"))?);
        let features = tables.width() + tables.count() * (tables.count() + 1) / 2;
        if top.widths[0] != features {
            let (count, found) = (tables.count(), top.widths[0]);
            return Err(Error::Tensor(format!(
                "the dot interaction of {count} tables has {features} features, but `top_l.0.weight` takes {found}"
            )));
        }
        Ok(Dlrm { tables, placement: Placement::Baked, bottom, top, granularity: 32 })
    }

    /// `numerical` is `[batch, features]`, and `indices` is `[batch, tables]`.
    pub fn predict<'n, T: Float>(
        &self,
        numerical: Tensor<'n, T>,
        indices: Tensor<'n, i32>,
        w: Weights,
    ) -> Prediction<'n, T> {
        let dense = self.bottom.apply_with_relu(numerical, w.at("bot_l"));
        let Interaction { features, out_of_range } =
            self.tables.interact(dense, indices, self.placement, self.granularity);
        let (logit, probability) = self.top.apply_with_sigmoid(features, w.at("top_l"));
        Prediction { interaction: features, logit, probability, out_of_range }
    }
}
