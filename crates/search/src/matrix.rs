//! Products of matrices, with their bounds checked.

/// Rows and columns within a slice, each so many elements after the last.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    data: &'a [f32],
    rows: (usize, usize),
    columns: (usize, usize),
}

fn extent((rows, row_step): (usize, usize), (columns, column_step): (usize, usize)) -> usize {
    assert!(rows > 0 && columns > 0);
    (rows - 1) * row_step + (columns - 1) * column_step + 1
}

impl<'a> Matrix<'a> {
    /// A row starts every `step` elements.
    pub fn new(data: &'a [f32], rows: usize, columns: usize, step: usize) -> Self {
        assert!(extent((rows, step), (columns, 1)) <= data.len());
        Matrix { data, rows: (rows, step), columns: (columns, 1) }
    }

    pub fn transposed(self) -> Self {
        Matrix { rows: self.columns, columns: self.rows, ..self }
    }

    /// Adds `scale * self * other` to `sum`, in which a row starts every `step` elements.
    #[allow(unsafe_code, reason = "gemm takes pointers")]
    pub fn multiply(self, other: Matrix, scale: f32, sum: &mut [f32], step: usize) {
        let (rows, columns, inner) = (self.rows.0, other.columns.0, self.columns.0);
        assert!(inner == other.rows.0 && columns <= step && extent((rows, step), (columns, 1)) <= sum.len());
        let steps = |matrix: Matrix| (matrix.data.as_ptr(), matrix.columns.1 as isize, matrix.rows.1 as isize);
        let (a, b, sum, alone) = (steps(self), steps(other), sum.as_mut_ptr(), gemm::Parallelism::None);
        // SAFETY: the assertions keep all three matrices within their slices, and the rows of `sum` apart.
        unsafe {
            gemm::gemm(
                rows,
                columns,
                inner,
                sum,
                1,
                step as isize,
                true,
                a.0,
                a.1,
                a.2,
                b.0,
                b.1,
                b.2,
                1.0,
                scale,
                false,
                false,
                false,
                alone,
            );
        }
    }
}

/// In eight lanes, which the compiler may then add at once.
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (((a, a_rest), (b, b_rest)), mut lanes) = ((a.as_chunks::<8>(), b.as_chunks::<8>()), [0.0; 8]);
    a.iter().zip(b).for_each(|(a, b)| (0..8).for_each(|lane| lanes[lane] += a[lane] * b[lane]));
    lanes.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
