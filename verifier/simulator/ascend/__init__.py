"""The Ascend 950 dialect. It follows TileLang's source and CANN's reference, and has never met the hardware."""
