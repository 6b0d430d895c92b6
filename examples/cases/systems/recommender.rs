//! DLRM.

use anyhow::{Context, Result};
use trtsmith::ndarray::{Array1, Array2, Axis};
use trtsmith::{Network, Outputs};
use trtsmith_layers::dlrm::{Placement, TableType, interleave};
use trtsmith_models::dlrm::Dlrm;

use crate::case::{Case, symbolic};

pub fn dlrm(case: &Case) -> Result<()> {
    let weights = case.weights()?;
    for (variant, stored_as) in [("output.", TableType::F32), ("output.int8.", TableType::Int8)] {
        let mut expected = case.under(variant);
        for (placement, interleaved) in [(Placement::Baked, false), (Placement::Bound, true)] {
            let (net, mut inputs) = (Network::new(), case.under("input."));
            let mut dlrm =
                Dlrm { granularity: case.parameter("padding")?, placement, ..Dlrm::of(&weights, stored_as)? };
            dlrm.top.interleaved = interleaved;
            check_tables(case, &dlrm, &mut expected)?;
            let shape = |name| inputs.get(name).map(|tensor| symbolic(tensor, &[(0, "batch")]));
            let numerical = net.input::<f32>("numerical_input", shape("numerical_input")?);
            let prediction = dlrm.predict(numerical, net.input("index_input", shape("index_input")?), weights.clone());
            net.output("interaction", prediction.interaction);
            net.output("interleaved", interleave(prediction.interaction));
            net.output("logit", prediction.logit);
            net.output("sigmoid_output", prediction.probability);
            inputs =
                dlrm.tables.inputs()?.iter().fold(inputs, |inputs, (name, tensor)| inputs.with(name, tensor.clone()));
            let own: Outputs = expected
                .iter()
                .filter(|(name, _)| !name.contains('.'))
                .map(|(name, tensor)| (name, tensor.clone()))
                .collect();
            case.check_against(&net.finish()?, &inputs, &own, |_| Ok(()))
                .with_context(|| format!("{variant}* with {placement:?} tables"))?;
        }
    }
    Ok(())
}

/// Compares and removes the expected outputs that are made on the host.
fn check_tables(case: &Case, dlrm: &Dlrm, expected: &mut Outputs) -> Result<()> {
    let (tolerance, mut stored) = (case.tolerance()?, dlrm.tables.inputs()?);
    if let Ok(offsets) = expected.take::<i32>("table_offsets") {
        tolerance.check(
            &Array1::from_iter(dlrm.tables.offsets().into_iter().map(|offset| offset as i32)).into(),
            &offsets.into(),
        )?;
    }
    if let Ok(scales) = expected.take::<f32>("scales") {
        tolerance.check(stored.get("table_scales")?, &scales.into())?;
    }
    if let Ok(table) = expected.take::<i8>("table") {
        let words = stored.take::<i32>("tables")?;
        let byte = |(row, column): (usize, usize)| words[[row, column / 4]].to_le_bytes()[column % 4].cast_signed();
        tolerance
            .check(&Array2::from_shape_fn((words.len_of(Axis(0)), dlrm.tables.width()), byte).into(), &table.into())?;
    }
    Ok(())
}
