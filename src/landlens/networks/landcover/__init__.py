"""The land-cover network: `conv_lstm` cells, `attention` blocks and `a3clnn`."""
