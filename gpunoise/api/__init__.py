"""Every public function, once. Each takes any kind of input, of any size."""
