"""The complete robot workflow without hardware, on a simulated cube-lifting task."""
