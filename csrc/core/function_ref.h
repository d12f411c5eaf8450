// A reference to any callable, like C++26's std::function_ref. A function that takes one is
// compiled once, where a template would be compiled for each caller.
#pragma once

namespace boxnms {

template <class Signature>
class FunctionRef;

// The callable must outlive this reference.
template <class Result, class... Parameters>
class FunctionRef<Result(Parameters...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), invoke_([](const void* erased, Parameters... arguments) -> Result {
          return (*static_cast<const Callable*>(erased))(arguments...);
        }) {}

  Result operator()(Parameters... arguments) const { return invoke_(callable_, arguments...); }

 private:
  const void* callable_;
  Result (*invoke_)(const void*, Parameters...);
};

}  // namespace boxnms
