// Follows a kernel's source, and has the compiler spell out types as lists of numbers: a kind and a size, then
// for a pointer its target, for an array or a raw vector its item, and for a struct a count and each field's offset and type.
// Names end in _, to keep clear of the source's macros.
namespace warptune_ {
enum { OPAQUE_, BOOL_, CHAR_, SIGNED_, UNSIGNED_, FLOAT_, BFLOAT_, E4M3_, E5M2_, POINTER_, ARRAY_, STRUCT_, RAW_ };

template <unsigned... N_> struct List_ {};
template <unsigned... A_, unsigned... B_> List_<A_..., B_...> operator+(List_<A_...>, List_<B_...>);
template <class T_> struct Tag_ {};

// The type as `list_`. Below a pointer, further pointers are not followed, since types can be circular.
template <class T_, bool TOP_> struct Type_;
template <class T_, bool TOP_> struct Type_<const T_, TOP_> : Type_<T_, TOP_> {};
template <class T_, bool TOP_> struct Type_<volatile T_, TOP_> : Type_<T_, TOP_> {};
template <class T_, bool TOP_> struct Type_<const volatile T_, TOP_> : Type_<T_, TOP_> {};
template <class T_, bool TOP_> struct Type_<T_* __restrict__, TOP_> : Type_<T_*, TOP_> {};

template <class T_, unsigned = sizeof(T_)> typename Type_<T_, false>::list_ target_(Tag_<T_>);
List_<OPAQUE_, 0> target_(...);
template <class T_> struct Type_<T_*, true> {
  using list_ = decltype(List_<POINTER_, 8>() + target_(Tag_<T_>()));
};
template <class T_> struct Type_<T_*, false> { using list_ = List_<POINTER_, 8, OPAQUE_, 0>; };
template <bool TOP_> struct Type_<void, TOP_> { using list_ = List_<OPAQUE_, 0>; };

#define WARPTUNE_ARRAY(QUALIFIERS)                                                              \
  template <class T_, decltype(sizeof 0) N_, bool TOP_> struct Type_<QUALIFIERS T_[N_], TOP_> { \
    using list_ = decltype(List_<ARRAY_, sizeof(T_[N_])>() + typename Type_<T_, TOP_>::list_()); \
  };
WARPTUNE_ARRAY() WARPTUNE_ARRAY(const) WARPTUNE_ARRAY(volatile) WARPTUNE_ARRAY(const volatile)

#define WARPTUNE_KIND(TYPE, ...) \
  template <bool TOP_> struct Type_<TYPE, TOP_> { using list_ = List_<__VA_ARGS__>; };
WARPTUNE_KIND(bool, BOOL_, 1) WARPTUNE_KIND(char, CHAR_, 1)
WARPTUNE_KIND(float, FLOAT_, 4) WARPTUNE_KIND(double, FLOAT_, 8)
#ifdef __CUDACC_RTC__
WARPTUNE_KIND(::int4, RAW_, 16, SIGNED_, 4) WARPTUNE_KIND(::uint4, RAW_, 16, UNSIGNED_, 4)
WARPTUNE_KIND(::dim3, ARRAY_, 12, UNSIGNED_, 4)
#endif
#ifdef __CUDA_FP16_TYPES_EXIST__
WARPTUNE_KIND(::__half, FLOAT_, 2) WARPTUNE_KIND(::__half2, ARRAY_, 4, FLOAT_, 2)
#endif
#ifdef __CUDA_BF16_TYPES_EXIST__
WARPTUNE_KIND(::__nv_bfloat16, BFLOAT_, 2) WARPTUNE_KIND(::__nv_bfloat162, ARRAY_, 4, BFLOAT_, 2)
#endif
#ifdef __CUDA_FP8_TYPES_EXIST__
WARPTUNE_KIND(::__nv_fp8_e4m3, E4M3_, 1) WARPTUNE_KIND(::__nv_fp8_e5m2, E5M2_, 1)
#endif

// An aggregate has as many fields as it takes initialisers, and a structured binding gives them.
// NVRTC folds the distance between two addresses in a static object, though the standard does not ask it to.
template <int N_> struct Count_ : Count_<N_ - 1> {};
template <> struct Count_<0> {};
template <class... F_> struct Fields_ { unsigned offsets_[WARPTUNE_MOST_FIELDS]; };
#pragma nv_diag_suppress 20044  // that the object is never defined
template <class T_> union Static_ {
  T_ whole_;
  char bytes_[sizeof(T_)];
  static Static_ object_;
};
#ifndef WARPTUNE_OFFSET
#define WARPTUNE_OFFSET(field) unsigned((const char*)&field - (const char*)&Static_<T_>::object_)
#endif
#define WARPTUNE_LIST(...) __VA_ARGS__
#define WARPTUNE_FIELDS(N, EMPTY, NAMES, TYPES, OFFSETS)                                                \
  template <class T_, class = decltype(T_{WARPTUNE_LIST EMPTY})> Count_<N> count_(Tag_<T_>, Count_<N>); \
  template <class T_> constexpr auto fields_(Count_<N>) {                                               \
    auto& [WARPTUNE_LIST NAMES] = Static_<T_>::object_.whole_;                                          \
    return Fields_<WARPTUNE_LIST TYPES>{{WARPTUNE_LIST OFFSETS}};                                       \
  }
Count_<0> count_(...);
WARPTUNE_EACH_COUNT
template <class T_> using Counted_ = decltype(count_(Tag_<T_>(), Count_<WARPTUNE_MOST_FIELDS>()));

template <class T_, bool TOP_, int I_> List_<> each_(Fields_<>*);
template <class T_, bool TOP_, int I_, class F_, class... REST_> auto each_(Fields_<F_, REST_...>*) {
  return decltype(List_<fields_<T_>(Counted_<T_>()).offsets_[I_]>() + typename Type_<F_, TOP_>::list_() +
                  each_<T_, TOP_, I_ + 1>((Fields_<REST_...>*)nullptr))();
}
template <class T_, bool TOP_, class... F_> auto struct_(Fields_<F_...>* all_) {
  return decltype(List_<STRUCT_, sizeof(T_), sizeof...(F_)>() + each_<T_, TOP_, 0>(all_))();
}

template <class T_, class = decltype(T_() % T_())> char (&integral_(Tag_<T_>))[2];
char integral_(...);

template <class T_, bool TOP_> auto other_() {
  if constexpr (__is_enum(T_)) {
    return typename Type_<__underlying_type(T_), TOP_>::list_();
  } else if constexpr (__is_class(T_) || __is_union(T_)) {
    if constexpr (WARPTUNE_OPEN_STRUCTS && __is_class(T_) && __is_aggregate(T_) && !__is_empty(T_)) {
      using All_ = decltype(fields_<T_>(Counted_<T_>()));
      return struct_<T_, TOP_>((All_*)nullptr);
    } else {
      return List_<OPAQUE_, sizeof(T_)>();
    }
  } else if constexpr (sizeof(integral_(Tag_<T_>())) == 2) {
    return List_<(T_(-1) < T_(1) ? SIGNED_ : UNSIGNED_), sizeof(T_)>();
  } else {
    return List_<OPAQUE_, sizeof(T_)>();
  }
}
template <class T_, bool TOP_> struct Type_ { using list_ = decltype(other_<T_, TOP_>()); };

// A kernel's parameters, and then the addresses of its __constant__ variables.
template <class... P_, class... C_> auto types_(void (*)(P_...), C_*...) {
  return decltype(((List_<>() + ... + typename Type_<P_, true>::list_()) + ... + typename Type_<C_*, true>::list_()))();
}

// The compiler may have folded the values of one that is const.
template <class C_> C_* writable_(C_*);
template <class C_> void writable_(const C_*) = delete;

// The numbers are read from this kernel's mangled name.
template <class L_> __global__ void listed_() {}
}  // namespace warptune_
