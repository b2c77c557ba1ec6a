//! Reads a handwritten digit through trtx, a crate for TensorRT-RTX that knows nothing of Tensorkiln:
//!
//!     kiln exec cargo run                   # on a GPU
//!     KILN_DEVICE=cpu kiln exec cargo run   # without one

use std::error::Error;
use std::ffi::c_void;

use trtx::{Builder, DeviceBuffer, Logger, OnnxParser, Runtime};
use trtx_sys::Dims64;

const MODEL: &[u8] = include_bytes!("../../digits/model.onnx");
const SEVEN: &[u8] = include_bytes!("../../digits/seven.npy");

/// A tensor's memory. The CPU device takes host addresses.
enum Memory {
    Host(Vec<u8>),
    Gpu(DeviceBuffer),
}

impl Memory {
    fn new(bytes: &[u8]) -> trtx::Result<Self> {
        if std::env::var("KILN_DEVICE").is_ok_and(|device| device == "cpu") {
            return Ok(Self::Host(bytes.to_vec()));
        }
        let mut buffer = DeviceBuffer::new(bytes.len())?;
        buffer.copy_from_host(bytes)?;
        Ok(Self::Gpu(buffer))
    }

    fn address(&mut self) -> *mut c_void {
        match self {
            Self::Host(bytes) => bytes.as_mut_ptr().cast(),
            Self::Gpu(buffer) => buffer.as_ptr(),
        }
    }

    fn into_bytes(self) -> trtx::Result<Vec<u8>> {
        match self {
            Self::Host(bytes) => Ok(bytes),
            Self::Gpu(buffer) => {
                let mut bytes = vec![0; buffer.size()];
                trtx::synchronize()?;
                buffer.copy_to_host(&mut bytes)?;
                Ok(bytes)
            }
        }
    }
}

fn build_engine(logger: &Logger) -> trtx::Result<Vec<u8>> {
    let mut builder = Builder::new(logger)?;
    let mut parser = OnnxParser::new(builder.create_network(0)?, logger)?;
    parser.parse(MODEL)?;
    let mut config = builder.create_config()?;
    let plan = builder.build_serialized_network(parser.network_mut(), &mut config)?;
    Ok(plan.to_vec())
}

fn main() -> Result<(), Box<dyn Error>> {
    let logger = Logger::stderr()?;
    let mut runtime = Runtime::new(&logger)?;
    let mut engine = runtime.deserialize_cuda_engine(&build_engine(&logger)?)?;
    let mut context = engine.create_execution_context()?;

    let pixels = &SEVEN[SEVEN.len() - 8 * 8 * size_of::<f32>()..];
    let mut image = Memory::new(pixels)?;
    let mut digit = Memory::new(&[0; size_of::<i64>()])?;
    let mut probabilities = Memory::new(&[0; 10 * size_of::<f32>()])?;
    context.set_input_shape("image", &Dims64::from_slice(&[1, 1, 8, 8]))?;
    // SAFETY: each memory has its tensor's size, and is read only after the run.
    unsafe {
        context.set_tensor_address("image", image.address())?;
        context.set_tensor_address("digit", digit.address())?;
        context.set_tensor_address("probabilities", probabilities.address())?;
        context.enqueue_v3(trtx::default_stream())?;
    }

    let digit = i64::from_ne_bytes(digit.into_bytes()?[..].try_into()?) as usize;
    let probability = f32::from_ne_bytes(probabilities.into_bytes()?[4 * digit..][..4].try_into()?);
    println!("a {digit}, with probability {probability:.3}");
    Ok(())
}
