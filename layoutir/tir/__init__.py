"""Everything that knows the names of TVM's nodes, since they move between releases."""

from layoutir.toolchain import require_tvm

require_tvm()
