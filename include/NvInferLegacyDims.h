#pragma once

#include "kiln/trt/tensor_types.h"

namespace nvinfer1 {

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(int64_t d0, int64_t d1) : Dims{2, {d0, d1}} {}

 protected:
  void append(int64_t size) { d[nbDims++] = size; }
};

class Dims3 : public Dims2 {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(int64_t d0, int64_t d1, int64_t d2) : Dims2(d0, d1) { append(d2); }
};

class Dims4 : public Dims3 {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(int64_t d0, int64_t d1, int64_t d2, int64_t d3) : Dims3(d0, d1, d2) { append(d3); }
};

class DimsHW : public Dims2 {
 public:
  using Dims2::Dims2;

  int64_t& h() { return d[0]; }
  int64_t& w() { return d[1]; }
  int64_t h() const { return d[0]; }
  int64_t w() const { return d[1]; }
};

}  // namespace nvinfer1
