//! TVM's strided slices.

use anyhow::{Result, bail};
use serde::Deserialize;
use trtsmith::{Dim, Network, Shape};

use crate::case::Case;

#[derive(Deserialize)]
struct Slice {
    slice_mode: Option<String>,
    begin: Vec<i64>,
    end: Vec<i64>,
    strides: Option<Vec<i64>>,
}

pub fn strided(case: &Case) -> Result<()> {
    let fixed = Shape::from(case.shape("input.x")?);
    let symbolic = (0..fixed.len()).map(|axis| Dim::named(&format!("d{axis}"))).collect();
    for shape in [fixed, symbolic] {
        let net = Network::new();
        let x = net.input::<f32>("x", shape);
        for (name, _) in case.under("output.").iter() {
            let Slice { slice_mode, begin, end, strides } = case.parameter(name)?;
            match slice_mode.as_deref().unwrap_or("end") {
                "end" => net.output(name, x.strided_slice(begin, end, &strides.unwrap_or_default())),
                "size" => net.output(name, x.sized_slice(begin, end)),
                other => bail!("there is no slice mode `{other}`"),
            }
        }
        case.check(net)?;
    }
    Ok(())
}
