// Teaches a tissue model from classified annotations, and outlines the image with it.
//   QuPath script -p project.qpproj -i IMAGE --save teach.groovy --args server=HOST:PORT --args name=project:NAME
// Its own arguments:
//   corrects   a built-in map to correct, as in default. Without it the model has only your classes
//   name       saves the model as NAME on the server, or as project:NAME
//   replace    true overwrites a model of that name
//   images     project also learns from the project's other images
//   roles      what classes count as, as in Lesion=tumour;Scar=stroma
//   tidy       true draws an overlay and adds no objects, as the window does
// docs/qupath-scripting.md lists the shared arguments. For Run > Run for project, give them all here.
def arguments = ['name=', 'images=this', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('teach', this, arguments)
