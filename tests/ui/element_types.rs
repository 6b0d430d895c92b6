use trtsmith::{Network, f16};

fn main() {
    let net = Network::new();
    let (half, single) = (net.input::<f16>("half", [1]), net.input::<f32>("single", [1]));
    let (count, flag) = (net.input::<i32>("count", [1]), net.input::<bool>("flag", [1]));
    let _ = half.maximum(single);
    let _ = half + single;
    let _ = flag.relu();
    let _ = count.softmax(0);
}
