//! Times every tile and split of the GPU's product kernels on typical layers, and prints CSV. The
//! constants of the estimate that chooses among them come from this.
//!
//! Usage: `gpu_tiles rocm|cuda f32|f16|i8`

#![allow(unsafe_code, reason = "launches outside a program")]

use std::{error::Error, sync::Arc, time::Instant};

use pumice::gpu::{Gpu, GpuOptions, GpuPreparation, Tile, Tiling, driver::Platform};
use pumice_core::{
    Result,
    device::{Buffers, Device, Kernel, Layouts, Preparation, Queue, Step},
    facts::Fact,
    memory::{Allocation, Budget, Buffer, ExtendStrategy, Purpose},
    primitive::{Binary, Conv, Expr, Padding, Primitive, Term, Window},
    tensor::{Bytes, DType, Layout, Order, Shape, Tensor},
};

/// The side of the image, the channels in and out, and the side of the window.
type Geometry = [usize; 4];

const CONVOLUTIONS: &[Geometry] = &[
    [112, 3, 64, 7],
    [160, 16, 16, 3],
    [112, 16, 96, 1],
    [80, 32, 32, 3],
    [56, 144, 24, 1],
    [56, 64, 64, 3],
    [56, 64, 256, 1],
    [56, 256, 64, 1],
    [28, 128, 128, 3],
    [28, 128, 512, 1],
    [28, 512, 128, 1],
    [14, 384, 96, 1],
    [14, 256, 256, 3],
    [14, 256, 1024, 1],
    [14, 1024, 256, 1],
    [7, 512, 512, 3],
    [7, 512, 2048, 1],
    [7, 2048, 512, 1],
];
/// M, K and N.
const PRODUCTS: &[[usize; 3]] = &[
    [1, 2048, 1000],
    [1, 768, 3072],
    [128, 384, 384],
    [128, 384, 1536],
    [128, 1536, 384],
    [197, 768, 768],
    [197, 768, 3072],
    [197, 3072, 768],
];
const LAUNCHES: usize = 10;

/// A product with a bias, and its operands.
struct Layer {
    primitive: Primitive,
    weights: Tensor,
    /// The input, the weights, the bias and the output.
    layouts: [Layout; 4],
}

/// Values of the sizes that a network has. Zeros would let a chip run cooler, and faster.
fn noise(dtype: DType, sizes: &[usize]) -> Result<Tensor> {
    let scale = if dtype.is_float() { 0.01 } else { 1.0 };
    let value =
        |index: usize| dtype.encode((((index * 7919) % 201) as f64 * scale - 100.0 * scale).into());
    let period: Vec<u8> = (0..201)
        .flat_map(|index| value(index).to_le_bytes().into_iter().take(dtype.size()))
        .collect();
    let length = sizes.iter().product::<usize>() * dtype.size();
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    Tensor::from_bytes(dtype, sizes, Bytes::new(bytes))
}

impl Layer {
    fn new(
        dtype: DType,
        primitive: Primitive,
        [input, weights, output]: [&[usize]; 3],
    ) -> Result<Self> {
        let order = Order::channels_last(input.len());
        let layout = |sizes| Shape::new(sizes).map(|shape| Layout::ordered(dtype, shape, &order));
        let (weights, output) = (noise(dtype, weights)?, layout(output)?);
        let strides = (0..output.rank()).map(|axis| isize::from(axis == 1)).collect();
        let bias = Layout { dtype: DType::F32, strides, ..output.clone() };
        Ok(Self {
            layouts: [layout(input)?, weights.layout().clone(), bias, output],
            primitive,
            weights,
        })
    }

    fn convolution(
        dtype: DType,
        batch: usize,
        [side, inputs, outputs, taps]: Geometry,
    ) -> Result<Self> {
        let padding = Padding::Same { odd_before: false };
        let window = Window { strides: [1, 1].into(), dilations: [1, 1].into(), padding };
        let conv = Primitive::Conv(Conv { window, groups: 1, transposed: None });
        let image = |channels| [batch, channels, side, side];
        Self::new(dtype, conv, [&image(inputs), &[outputs, inputs, taps, taps], &image(outputs)])
    }

    fn product(dtype: DType, batch: usize, [m, k, n]: [usize; 3]) -> Result<Self> {
        let m = batch * m;
        Self::new(dtype, Primitive::MatMul, [&[m, k], &[k, n], &[m, n]])
    }

    /// M, N and K.
    fn sizes(&self) -> [usize; 3] {
        let n = self.layouts[3].shape[1];
        [self.layouts[3].count() / n, n, self.layouts[1].count() / n]
    }

    fn prepare(
        &self,
        preparation: &mut GpuPreparation,
        tiling: Option<Tiling>,
    ) -> Result<Option<Arc<dyn Kernel>>> {
        let (dtype, mut bias) = (self.weights.dtype(), Expr::default());
        let sum = bias.push(self.primitive.output_types(dtype)[0], Term::Input(0));
        let terms = [Term::Cast(sum), Term::Input(1)].map(|term| bias.push(DType::F32, term));
        let biased = bias.push(DType::F32, Term::Binary(Binary::Add, terms[0], terms[1]));
        bias.push(dtype, Term::Cast(biased));
        let [input, _, addend, output] =
            self.layouts.each_ref().map(|l| Fact::shaped(l.dtype, &l.shape));
        preparation.force_tiling(tiling);
        preparation.prepare(&Step {
            primitive: &self.primitive,
            epilogue: Some(&bias),
            inputs: &[&input, &self.weights.clone().into(), &addend],
            outputs: &[&output],
            half: None,
            lean: false,
            store: None,
            interrupt: &Default::default(),
        })
    }

    /// The variant's name, and its least time in microseconds.
    fn time(
        &self,
        gpu: &Gpu,
        queue: &mut dyn Queue,
        kernel: Arc<dyn Kernel>,
        input: &Allocation,
    ) -> Result<(String, f64)> {
        let (operands, outputs) = self.layouts.split_at(3);
        let launch = kernel.plan(&Layouts { operands, arguments: &[], outputs, lean: false })?;
        let allocate = |bytes| gpu.arena().allocate(bytes, Purpose::Activations);
        let mut output = allocate(outputs[0].dense_bytes())?;
        let mut workspace = allocate(launch.workspace_bytes())?;
        let buffers = Buffers {
            operands: &[input.buffer(); 3],
            outputs: &[output.buffer_mut()],
            workspace: workspace.buffer_mut(),
            interrupt: &Default::default(),
            step: 0,
        };
        queue.forget_recordings();
        let mut least = f64::MAX;
        for _ in 0..5 {
            let start = Instant::now();
            // SAFETY: the buffers hold the layouts and outlive the wait, and the key is new.
            let started = unsafe {
                let mut batch = |queue: &mut dyn Queue| {
                    (0..LAUNCHES).try_for_each(|_| launch.enqueue(queue, &buffers))
                };
                queue.replay(0, &mut batch, buffers.interrupt)
            };
            started.and(queue.wait(buffers.interrupt))?;
            least = least.min(start.elapsed().as_secs_f64());
        }
        Ok((launch.name().into(), least * 1e6 / LAUNCHES as f64))
    }

    fn sweep(&self, gpu: &Gpu, tiles: &[Tile]) -> Result<()> {
        let [m, n, k] = self.sizes();
        let is_sensible = |Tiling { tile: Tile { block, .. }, splits }: &Tiling| {
            let blocks = m.div_ceil(block[0]) * n.div_ceil(block[1]) * splits;
            (*splits == 1 || blocks < 1600 && splits * block[2] <= k) && (block[0] > 8 || m < 64)
        };
        let tilings =
            tiles.iter().flat_map(|&tile| Tiling::SPLITS.map(|splits| Tiling { tile, splits }));
        let tilings: Vec<_> = tilings.filter(is_sensible).map(Some).chain([None]).collect();
        let mut preparation = gpu.begin_with(Default::default(), None);
        let kernels = tilings
            .iter()
            .map(|&tiling| self.prepare(&mut preparation, tiling))
            .collect::<Result<Vec<_>>>()?;
        preparation.compile()?;

        let (mut queue, values) =
            (gpu.open_queue()?, noise(self.weights.dtype(), &[self.layouts[0].count() + 4 * n])?);
        let mut input = gpu.arena().allocate(values.bytes().len(), Purpose::Activations)?;
        // SAFETY: only later work on this queue uses the input, and that is waited for.
        unsafe {
            queue.copy(Buffer::from_slice(values.bytes()), input.buffer_mut(), &Default::default())
        }?;
        for (tiling, kernel) in tilings.iter().zip(kernels.into_iter().flatten()) {
            let (name, time) = self.time(gpu, queue.as_mut(), kernel, &input)?;
            let tile = tiling.and_then(|tiling| tiles.iter().position(|&tile| tile == tiling.tile));
            let tile = tile.map_or("default".into(), |index| index.to_string());
            println!("{},{m},{n},{k},{tile},{name},{time:.2}", self.primitive.name());
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let platform = match arguments.next().as_deref() {
        Some("rocm") => Platform::Rocm,
        Some("cuda") => Platform::Cuda,
        _ => return Err("the first argument is rocm or cuda".into()),
    };
    let (dtype, tiles) = match arguments.next().as_deref() {
        Some("f32") => (DType::F32, Tile::PLAIN.to_vec()),
        Some("f16") => (DType::F16, Tile::for_matrix_unit(2).to_vec()),
        Some("i8") => (DType::I8, Tile::for_matrix_unit(1).to_vec()),
        _ => return Err("the second argument is f32, f16 or i8".into()),
    };
    let options = GpuOptions { platform, capture_graphs: true, ..GpuOptions::default() };
    let gpu = Gpu::open(options, ExtendStrategy::default(), Budget::new(None))?;
    println!("primitive,m,n,k,tile,variant,microseconds");
    for batch in [1, 32] {
        let convolutions =
            CONVOLUTIONS.iter().map(|&geometry| Layer::convolution(dtype, batch, geometry));
        for layer in
            convolutions.chain(PRODUCTS.iter().map(|&sizes| Layer::product(dtype, batch, sizes)))
        {
            layer?.sweep(&gpu, &tiles)?;
        }
    }
    Ok(())
}
