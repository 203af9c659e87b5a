// What the Galerkin kernels share. T is the element type and P the size of the basis; Pointer and Column are
// the types of the graph's arrays. With UNIT, a coefficient vector's elements are adjacent.

#define MATRIX_PARAMETERS                                                                                  \
  const Pointer *__restrict__ row_ptr, Long row_step, const Column *__restrict__ cols, Long col_step,      \
      const T *__restrict__ values, Long values_row, Long values_step, const T *__restrict__ x, Long x_row, \
      Long x_step, T *__restrict__ y, Long y_row, Long y_step, Long rows, Long entries, Long columns, \
      int* changed

// Whatever the graph holds, nothing out of range is read. A row with a fault comes out as NaN, and the host is
// told to check the graph again.
#define NAN_IF(fault) ((fault) ? (*changed = 1, T(__uint_as_float(0x7fc00000u))) : T(0))
#define BAD_ROW(row) is_bad_row(row_ptr[(row) * row_step], row_ptr[((row) + 1) * row_step], row, rows, entries)
__device__ inline bool is_bad_row(Long first, Long end, Long row, Long rows, Long entries) {
  return (row ? first < 0 : first != 0) || end < first || (row + 1 < rows ? end > entries : end != entries);
}
#define FIRST(row) least(most(Long(row_ptr[(row) * row_step]), Long(0)), entries)
#define END(row) least(Long(row_ptr[((row) + 1) * row_step]), entries)
#define COLUMN(entry, end) ((entry) < (end) ? Long(cols[(entry) * col_step]) : Long(-1))
#define EXISTS(column) ((unsigned long long)(column) < (unsigned long long)columns)

#define VALUE(entry, j) values[(entry) * values_row + (UNIT ? (j) : (j) * values_step)]
#define X(column, k) x[(column) * x_row + (UNIT ? (k) : (k) * x_step)]
#define Y(row, i) y[(row) * y_row + (UNIT ? (i) : (i) * y_step)]
