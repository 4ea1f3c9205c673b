import io
import re

from tests.support.marvell_binaries import marvell_binary
from tests.support.mldev import dumped, reshapes, running, started

MRVL = """\
RULE
 Model Information (Model ID: 0, Name: net)
RULE
        model_id : 0
            name : net
            type : 2
         subtype : 0
           model : ADDRESS
      batch_size : 2
       nb_layers : 1
           state : started
RULE

RULE
 Layer Information (Layer ID: 0, Name: net)
RULE
           index : 0
            name : net
         version : 1.2.3.4
           layer : ADDRESS
      batch_size : 2
           state : started
         wb_size : 49152 bytes
        wb_pages : 3
    scratch_size : 65536 bytes
   scratch_pages : 4
       num_tiles : 2
        tilemask : 0x03
    ocm_wb_start : 0x0
      num_inputs : 1
     num_outputs : 1

RULE
   input        input_name    input_type    model_input_type
RULE
       0               in0       float32                int8__

RULE
  output       output_name   output_type   model_output_type
RULE
       0              out0       float32               uint8__

RULE

OCM State:
tile =  0, scratch_pages =    4, wb_pages =    3, last_wb_page =    2, pagemask = 0xF000000000000007
tile =  1, scratch_pages =    4, wb_pages =    3, last_wb_page =    2, pagemask = 0xF000000000000007
"""
EMPTY_TILE = "tile =  {}, scratch_pages =    0, wb_pages =    0, last_wb_page =   -1, pagemask = 0x0000000000000000\n"
LLVM = """\
RULE
 Model Information (Model ID: 0, Name: tvm_model_0)
RULE
        model_id : 0
            name : tvm_model_0
            type : 3
         subtype : 2
           model : ADDRESS
      batch_size : 1
       nb_layers : 1
           state : loaded
RULE

RULE
 Layer Information (Layer ID: 0, Name: reshape_nop)
RULE
        layer_id : 0
            name : reshape_nop
            type : 2
           layer : ADDRESS
      batch_size : 1
           state : loaded
      num_inputs : 1
     num_outputs : 1

RULE
   input        input_name    input_type
RULE
       0                x0         int64__

RULE

RULE
  output       output_name   output_type
RULE
       0       reshape_nop         int64__

RULE

"""


def abridged(text):
    return re.sub(": 0x[0-9a-f]{16}\n", ": ADDRESS\n", text).replace("-" * 72, "RULE").replace("  \n", "__\n")


def test_an_mrvl_layer_and_the_memory(device):
    running(device, marvell_binary(2, 3, 4, name="net", batch=2))
    file = io.StringIO()
    assert device.dump(file) == file.getvalue()
    assert abridged(file.getvalue()) == MRVL + "".join(map(EMPTY_TILE.format, range(2, 8)))


def test_an_llvm_layer_on_the_virtual_device():
    with started("ml_mvtvm") as device:
        device.model_load(reshapes(dtype="int64"))
        assert abridged(device.dump()) == LLVM


def test_only_a_started_layer_has_a_place(device):
    device.model_load(marvell_binary())
    running(device, marvell_binary(8, 3))
    running(device, marvell_binary(8, 1))
    assert dumped(device, "model_id") == ["0", "1", "2"]
    assert dumped(device, "ocm_wb_start") == ["0x0", "0xc000"]
