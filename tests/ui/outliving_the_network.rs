use trtsmith::Network;

fn main() {
    let net = Network::new();
    let x = net.input::<f32>("x", [1]);
    let _graph = net.finish();
    let _ = x.relu();
}
