"""The classes of FSD-MIX (Wang et al., 2021), named as in FSD50K (Fonseca et al., 2020)."""

_BASE = """
Chirp_and_tweet Shatter Crack Cutlery_and_silverware Hiss Splash_and_splatter Typewriter Bass_drum
Cupboard_open_or_close Keys_jangling Writing Dishes_and_pots_and_pans Burping_and_eructation Run Ringtone
Fireworks Knock Meow Microwave_oven Slam Packing_tape_and_duct_tape Thump_and_thud
Scratching_(performance_technique) Hi-hat Squeak Walk_and_footsteps Rattle_(instrument) Electric_guitar
Hammer Gunshot_and_gunfire Male_speech_and_man_speaking Bass_guitar Gasp Ratchet_and_pawl
Crumpling_and_crinkling Clapping Screaming Female_speech_and_woman_speaking Finger_snapping
Drawer_open_or_close Bicycle_bell Yell Whoosh_and_swoosh_and_swish Tearing Harmonica Camera Sigh Trumpet
Child_speech_and_kid_speaking Cowbell Chink_and_clink Skateboard Fart Acoustic_guitar Piano Cough Snare_drum
Sneeze Bowed_string_instrument
"""
_NOVEL_VAL = """
Zipper_(clothing) Coin_(dropping) Organ Bark Tabla Scissors Rattle Harp Subway_and_metro_and_underground Tap
Female_singing Gong Boom Wind Male_singing
"""
_NOVEL_TEST = """
Tambourine Crushing Crash_cymbal Giggle Drum_kit Printer Speech_synthesizer Doorbell Computer_keyboard
Accordion Drill Gurgling Drip Whispering Crackle
"""
_NOT_LEAVES = """
Aircraft Alarm Animal Bell Bicycle Bird Bird_vocalization_and_bird_call_and_bird_song Brass_instrument
Breathing Car Cat Chime Clock Cymbal Dog Domestic_animals_and_pets Domestic_sounds_and_home_sounds Door Drum
Engine Explosion Fire Fowl Glass Guitar Hands Human_group_actions Human_voice Insect Keyboard_(musical)
Laughter Liquid Mallet_percussion Mechanisms Motor_vehicle_(road) Music Musical_instrument Ocean Percussion
Plucked_string_instrument Pour Power_tool Rail_transport Rain Respiratory_sounds Shout Singing Speech
Telephone Thunderstorm Tools Typing Vehicle Water Wild_animals Wood
"""

PAPER_CLASSES = {
    "base": tuple(_BASE.split()),
    "novel_val": tuple(_NOVEL_VAL.split()),
    "novel_test": tuple(_NOVEL_TEST.split()),
}
# In the order of the published indices.
VOCABULARY = tuple(name for names in PAPER_CLASSES.values() for name in names)
NOT_LEAVES = frozenset(_NOT_LEAVES.split())
