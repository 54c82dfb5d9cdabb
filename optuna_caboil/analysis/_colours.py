"""What a colour means in every figure, the dashboard's too."""

from optuna_caboil.analysis.records import FAILED, FINISHED, INTERRUPTED, RUNNING, STOPPED

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
BLUE, RED, GREEN, PINK, ORANGE, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
YELLOW, GREY = "#F0E442", "#707070"
METHOD_COLOURS = (BLUE, RED, GREEN, PINK, ORANGE, SKY, "black")
STATE_COLOURS = {FINISHED: BLUE, STOPPED: ORANGE, FAILED: PINK, INTERRUPTED: SKY, RUNNING: GREY}
